#pragma once

#include <cstdint>
#include <memory>
#include <unordered_map>

#include "base/bytes.hpp"
#include "peer/catalog.hpp"

namespace yonder::peer {

class Link;

/// The owner's side of a link: which regions the peer has open, under handles that the peer chose.
class Grants {
 public:
  explicit Grants(Link& link) : link_(link) {}

  void on_list(base::Reader& in);
  void on_open(base::Reader& in);
  void on_detach(base::Reader& in);
  void on_apply(base::Reader& in);

  /// The region, if the peer holds it with that right. Throws otherwise.
  [[nodiscard]] const Exposure& require(std::uint64_t handle, Access wanted) const;
  [[nodiscard]] bool holds(std::uint64_t handle) const { return open_.contains(handle); }
  /// Asks the peer to detach.
  void revoke(std::uint64_t handle);
  /// Only once the peer can reach none of them.
  void clear() noexcept;

 private:
  [[nodiscard]] Exposure::Holder holder(std::uint64_t handle) const;
  /// Throws what the peer is to be told.
  std::shared_ptr<Exposure> grant(std::uint64_t handle, std::string_view name, std::uint64_t owner,
                                  std::uint64_t id);
  fabric::Registrations::Outcome registration(Exposure& exposure);
  void describe(base::Writer& out, Exposure& exposure);

  Link& link_;
  std::unordered_map<std::uint64_t, std::shared_ptr<Exposure>> open_;
};

}  // namespace yonder::peer

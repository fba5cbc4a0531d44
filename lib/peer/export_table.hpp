#pragma once

#include <cstdint>
#include <memory>
#include <unordered_map>

#include "base/bytes.hpp"
#include "peer/catalog.hpp"

namespace yonder::peer {

class Link;

/// The owner's side of a link: which regions the peer has open, under handles that the peer chose.
class ExportTable {
 public:
  explicit ExportTable(Link& link) : link_(link) {}

  void on_list(base::Reader& in);
  void on_open(base::Reader& in);
  void on_detach(base::Reader& in);
  void on_apply(base::Reader& in);

  /// Returns the region if the peer has it open and it grants `wanted`. Throws otherwise.
  [[nodiscard]] const ExposedRegion& require(std::uint64_t handle, Access wanted) const;
  [[nodiscard]] bool holds(std::uint64_t handle) const { return open_.contains(handle); }
  /// Asks the peer to release the region.
  void revoke(std::uint64_t handle);
  /// Releases all regions. Call it only after the endpoint has closed, so the peer cannot reach
  /// them.
  void clear() noexcept;

 private:
  [[nodiscard]] ExposedRegion::Holder holder(std::uint64_t handle) const;
  /// Opens a region for the peer. What it throws is sent to the peer as the refusal.
  std::shared_ptr<ExposedRegion> grant(std::uint64_t handle, std::string_view name,
                                       std::uint64_t owner, std::uint64_t id);
  fabric::MrCache::Outcome registration(ExposedRegion& exposure);
  void describe(base::Writer& out, ExposedRegion& exposure);

  Link& link_;
  std::unordered_map<std::uint64_t, std::shared_ptr<ExposedRegion>> open_;
};

}  // namespace yonder::peer

#pragma once

#include <rdma/fi_rma.h>

#include <cstdint>
#include <optional>
#include <span>
#include <unordered_map>

#include "memory.hpp"
#include "settings.hpp"

namespace strict {

class Endpoint;
class Region;

/// A target's answer to an operation. With a breach it is the initiator that reports it.
struct Verdict {
  int error = 0;
  std::optional<Breach> breach;
};

/// The open regions of a domain, and the rules of using them from either side.
class RegionTable : Pinned {
 public:
  explicit RegionTable(const Settings& settings) : settings_(&settings) {}

  /// Returns the region's descriptor.
  void* add(const Region& region);
  /// Closes the region's memory too, unless the key cache keeps it.
  void remove(const Region& region, const void* descriptor);

  /// The local memory of an operation that needs `access` to it. `descriptors` may be null.
  [[nodiscard]] Buffer local(const Endpoint& endpoint, std::span<const iovec> ranges,
                             void* const* descriptors, std::uint64_t access) const;

  /// A copy of the data of an inject call, which needs no descriptor.
  [[nodiscard]] Buffer injected(std::span<const iovec> ranges) const;

  /// Appends to `buffer` the memory that a peer names through `endpoint`.
  Verdict remote(const Endpoint& endpoint, const fi_rma_iov& segment, std::uint64_t access,
                 Buffer& buffer) const;

 private:
  [[nodiscard]] const Region& described(const Endpoint& endpoint, const iovec& range,
                                        const void* descriptor, std::uint64_t access) const;
  [[nodiscard]] std::shared_ptr<Memory> undescribed(const iovec& range, bool injecting) const;
  [[nodiscard]] Verdict explain_unknown_key(std::uint64_t key) const;

  /// What the key of a closed region still reaches.
  struct Cached {
    std::uint64_t base;
    std::uint64_t size;
    std::shared_ptr<Memory> memory;
  };

  const Settings* settings_;
  std::unordered_map<std::uint64_t, Cached> key_cache_;
  std::unordered_map<const void*, const Region*> by_descriptor_;
  std::unordered_map<std::uint64_t, const Region*> by_key_;
};

}  // namespace strict

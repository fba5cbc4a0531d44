#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "fabric/mr_cache.hpp"
#include "memory/device.hpp"

// Keeps the registrations of the application's allocations between transfers, for all contexts.
// Each key includes an id that a later allocation at the same address does not share. For GPU
// memory that is the driver's buffer id, and a thread drops the entries whose id has gone.
namespace yonder::path {

/// Beyond this many ranges, the one that was used longest ago is dropped.
constexpr std::size_t most_cached_ranges = 4096;

/// Returns the registrations of a range within the allocation that has that id. This can block.
std::shared_ptr<fabric::MrCache> cached_registrations(const fabric::Range& range, std::uint64_t id);

/// The state of a HostAllocation. It gives host memory an id, whose entries go when it does.
class KnownHostMemory {
 public:
  /// Points to the one that a HostAllocation::Scope vouches for in this thread, or is null.
  static inline thread_local const std::shared_ptr<void>* in_scope = nullptr;

  /// Returns the one in scope if it holds all of `range`, and otherwise null.
  static std::shared_ptr<const KnownHostMemory> holding(const fabric::Range& range);

  KnownHostMemory(std::byte* data, std::uint64_t size);
  KnownHostMemory(const KnownHostMemory&) = delete;
  KnownHostMemory& operator=(const KnownHostMemory&) = delete;
  ~KnownHostMemory();

  const memory::AllocationFacts allocation;
};

}  // namespace yonder::path

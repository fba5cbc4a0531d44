#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "fabric/mr_cache.hpp"

// Keeps the registrations of the application's GPU memory between transfers, for all contexts. The
// application frees that memory without telling Yonder, so the driver's buffer id is part of each
// key, and a thread drops the entries whose id has gone.
namespace yonder::path {

/// Beyond this many ranges, the one that was used longest ago is dropped.
constexpr std::size_t most_cached_allocations = 4096;

/// Returns the registrations of a range. `id` is what Device::allocation_of() gives for it now.
/// This can block.
std::shared_ptr<fabric::MrCache> cached_registrations(const fabric::Range& range, std::uint64_t id);

/// Empties the cache, to make room on a NIC. A registration closes once no transfer uses it.
void drop_cached_registrations();

}  // namespace yonder::path

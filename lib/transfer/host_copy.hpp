#pragma once

#include <cstdint>
#include <span>

#include "memory/device.hpp"

namespace yonder::transfer {

/// Transfers of this size would only flush the cache, so their destination is written past it.
constexpr std::uint64_t uncached_transfer_bytes = std::uint64_t{16} << 20;

void copy_on_cpu(std::span<const memory::Copy> copies, bool bypass_cache);

}  // namespace yonder::transfer

#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace yonder::base {

using Secret = std::array<std::byte, 16>;

/// Returns random bytes straight from the kernel.
Secret random_secret();

/// Returns an unpredictable number that is never 0. It is cheap, because ids are drawn in bulk.
std::uint64_t random_id();

}  // namespace yonder::base

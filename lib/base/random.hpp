#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace yonder::base {

using Secret = std::array<std::byte, 16>;

/// Fresh from the kernel.
Secret random_secret();

/// Unpredictable and never 0. Cheap, because it is drawn in bulk.
std::uint64_t random_id();

}  // namespace yonder::base

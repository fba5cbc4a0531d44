#pragma once

#include <cstdint>

namespace yonder::memory {

/// A random number that tells this process from others, even those that had or have its pid.
std::uint64_t process_nonce();

}  // namespace yonder::memory

#pragma once

#include <cstdint>

namespace yonder::test {

/// False under a sanitizer, which needs operator new for itself.
bool counts_allocations();
/// How often the calling thread has called operator new.
std::uint64_t allocation_count();

}  // namespace yonder::test

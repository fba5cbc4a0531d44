#include "support/allocations.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <new>

namespace {
thread_local std::uint64_t allocations_so_far = 0;
}  // namespace

std::uint64_t yonder::test::allocation_count() { return allocations_so_far; }

#ifdef YONDER_TEST_SANITIZED

bool yonder::test::counts_allocations() { return false; }

#else

bool yonder::test::counts_allocations() { return true; }

// The array and nothrow forms end in these.
void* operator new(std::size_t size, std::align_val_t alignment) {
  ++allocations_so_far;
  void* memory = nullptr;
  if (posix_memalign(&memory, std::max(static_cast<std::size_t>(alignment), sizeof(void*)),
                     std::max<std::size_t>(size, 1)) != 0) {
    throw std::bad_alloc();
  }
  return memory;
}

void* operator new(std::size_t size) {
  return operator new(size, static_cast<std::align_val_t>(alignof(std::max_align_t)));
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t, std::align_val_t) noexcept { std::free(memory); }

#endif

#pragma once

#include <memory_resource>

#include "base/process.hpp"

namespace yonder::base {

/// Recycles the small objects of each transfer, so that the steady state allocates nothing.
class Pool : public std::pmr::synchronized_pool_resource {
  void do_deallocate(void* object, std::size_t size, std::size_t alignment) override {
    // A forked child may drop its parent's handles, but may find its parent's pool locked.
    if (!fork_detector_.inherited()) {
      synchronized_pool_resource::do_deallocate(object, size, alignment);
    }
  }

  ForkDetector fork_detector_;
};

inline std::pmr::memory_resource* pool() {
  static PerProcess<Pool> pool;
  return &pool.get();
}

}  // namespace yonder::base

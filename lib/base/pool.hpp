#pragma once

#include <atomic>
#include <memory>
#include <memory_resource>
#include <utility>

#include "base/process.hpp"

namespace yonder::base {

/// Recycles blocks of one size, so that the steady state of transfers allocates nothing.
class Pool final : public std::pmr::memory_resource {
  void* do_allocate(std::size_t size, std::size_t alignment) override {
    void* const block = spare_.exchange(nullptr);
    return block != nullptr ? block : blocks_.allocate(size, alignment);
  }

  void do_deallocate(void* block, std::size_t size, std::size_t alignment) override {
    // A forked child may drop its parent's handles, but may find its parent's pool locked.
    if (fork_detector_.inherited()) {
      return;
    }
    if (void* const surplus = spare_.exchange(block)) {
      blocks_.deallocate(surplus, size, alignment);
    }
  }

  [[nodiscard]] bool do_is_equal(const memory_resource& other) const noexcept override {
    return this == &other;
  }

  std::pmr::synchronized_pool_resource blocks_;
  /// One block stays at hand, because the pool would take a quarter of a small read's time.
  std::atomic<void*> spare_ = nullptr;
  ForkDetector fork_detector_;
};

/// Returns a new T, in a block from the pool of T.
template <typename T, typename... Arguments>
std::shared_ptr<T> make_pooled(Arguments&&... arguments) {
  static PerProcess<Pool> pool;
  return std::allocate_shared<T>(std::pmr::polymorphic_allocator<T>(&pool.get()),
                                 std::forward<Arguments>(arguments)...);
}

}  // namespace yonder::base

#pragma once

#include <functional>
#include <memory>
#include <utility>

// The executor: threads for whatever can block. They start on demand, end when idle, and serve all
// contexts of the process.
namespace yonder::base {

/// Runs `work`, which must not throw, on an executor thread. Work with one `strand` runs in order
/// and one at a time, so a resource that stalls takes up a single thread.
void run_blocking(const void* strand, std::function<void()> work) noexcept;

/// Marks this thread, while it lives, as running an event loop.
class NonBlocking {
 public:
  NonBlocking() : before_(std::exchange(marked_, true)) {}
  NonBlocking(const NonBlocking&) = delete;
  NonBlocking& operator=(const NonBlocking&) = delete;
  ~NonBlocking() { marked_ = before_; }

  static bool is_marked() { return marked_; }

 private:
  static inline thread_local bool marked_ = false;
  bool before_;
};

/// Drops a reference whose release can block: here, or on `strand` if this is an event loop.
inline void release_blocking(const void* strand, std::shared_ptr<const void> resource) noexcept {
  if (resource && NonBlocking::is_marked()) {
    run_blocking(strand, [held = std::move(resource)] {});
  }
}

/// Returns a pointer to the same object, whose last owner calls release_blocking().
template <typename T>
std::shared_ptr<T> with_blocking_release(const void* strand, std::shared_ptr<T> resource) {
  T* const object = resource.get();
  return {object, [strand, held = std::move(resource)](T*) mutable {
            release_blocking(strand, std::move(held));
          }};
}

}  // namespace yonder::base

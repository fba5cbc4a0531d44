#pragma once

#include <atomic>
#include <memory>

namespace yonder::base {

/// Remembers which process constructed it, more cheaply than by calling getpid().
class ForkDetector {
 public:
  ForkDetector();

  /// Whether this is a copy in a forked child, which must leave its parent's resources alone.
  [[nodiscard]] bool inherited() const;

 private:
  unsigned generation_;
};

/// One T for each process: a forked child starts afresh, as it may find its parent's T locked.
/// The T is never destroyed, so that the application's static objects can use it to the end.
template <typename T>
class PerProcess {
 public:
  /// Returns null until get() has been called in this process.
  T* find() const {
    Instance* instance = instance_.load(std::memory_order_acquire);
    return instance != nullptr && !instance->fork_detector.inherited() ? &instance->value : nullptr;
  }

  T& get() {
    Instance* seen = instance_.load(std::memory_order_acquire);
    if (seen == nullptr || seen->fork_detector.inherited()) {
      auto fresh = std::make_unique<Instance>();
      fresh->inherited = seen;
      if (instance_.compare_exchange_strong(seen, fresh.get())) {
        seen = fresh.release();
      }
    }
    return seen->value;
  }

 private:
  struct Instance {
    ForkDetector fork_detector;
    Instance* inherited = nullptr;  // The parent's instance stays reachable, for leak checkers.
    T value;
  };

  std::atomic<Instance*> instance_ = nullptr;
};

}  // namespace yonder::base

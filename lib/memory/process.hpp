#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace yonder::memory {

/// Remembers the process that made it. A forked child inherits its parent's objects, but not the
/// threads behind them or the right to free what they share with the parent.
class Origin {
 public:
  Origin();
  [[nodiscard]] bool is_this_process() const;

 private:
  unsigned forks_;
};

/// One T for each process: a forked child starts afresh, as it may find its parent's T locked.
/// The T is never destroyed, so that the application's static objects can use it to the end.
template <typename T>
class PerProcess {
 public:
  /// nullptr until get() has been called in this process.
  T* find() const {
    Instance* instance = instance_.load(std::memory_order_acquire);
    return instance != nullptr && instance->origin.is_this_process() ? &instance->value : nullptr;
  }

  T& get() {
    Instance* seen = instance_.load(std::memory_order_acquire);
    if (seen == nullptr || !seen->origin.is_this_process()) {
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
    Origin origin;
    Instance* inherited = nullptr;  // Stays reachable for leak checkers.
    T value;
  };

  std::atomic<Instance*> instance_ = nullptr;
};

/// A random number that tells this process from others, even those that had or have its pid.
std::uint64_t process_token();

}  // namespace yonder::memory

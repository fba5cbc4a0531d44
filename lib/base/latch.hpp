#pragma once

#include <atomic>
#include <cstdint>

#include "base/clock.hpp"

namespace yonder::base {

/// A flag that is set once. It costs no system call unless a thread sleeps on it.
class Latch {
 public:
  [[nodiscard]] bool is_set() const { return state_ == raised; }

  void set() {
    if (state_.exchange(raised) == awaited) {
      wake_sleepers();
    }
  }

  /// Returns is_set().
  bool sleep_until(Time deadline);

 private:
  static constexpr std::uint32_t clear = 0;
  static constexpr std::uint32_t awaited = 1;
  static constexpr std::uint32_t raised = 2;

  void wake_sleepers();

  std::atomic<std::uint32_t> state_{clear};
};

}  // namespace yonder::base

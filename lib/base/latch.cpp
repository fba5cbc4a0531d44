#include "base/latch.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>

namespace yonder::base {

// std::atomic::wait takes no deadline, hence the futex.
bool Latch::sleep_until(Time deadline) {
  while (true) {
    std::uint32_t expected = clear;
    state_.compare_exchange_strong(expected, awaited);
    const Duration left = deadline - Clock::now();
    if (expected == raised || left <= Duration::zero()) {
      return is_set();
    }
    const timespec timeout = to_timespec(left);
    syscall(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, awaited, &timeout, nullptr, 0);
  }
}

void Latch::wake_sleepers() {
  syscall(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace yonder::base

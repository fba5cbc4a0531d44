#pragma once

#include <algorithm>
#include <chrono>
#include <ctime>
#include <string>

#include "base/text.hpp"
#include "yonder/options.hpp"

namespace yonder::base {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;

/// Returns `start + delay`. The delay is clamped to a century, so that Duration::max() means
/// "never" and does not overflow.
inline Time after(Time start, Duration delay) {
  constexpr Duration century = std::chrono::hours(24 * 365 * 100);
  return start + std::clamp(delay, Duration::zero(), century);
}

inline Time after(Duration delay) { return after(Clock::now(), delay); }

inline timespec to_timespec(Duration duration) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(duration);
  return {seconds.count(), (duration - seconds).count()};
}

/// Formats a duration, such as "2.5 s".
inline std::string in_seconds(Duration duration) {
  const auto milliseconds = std::chrono::round<std::chrono::milliseconds>(duration);
  return concat(std::chrono::duration<double>(milliseconds).count(), " s");
}

}  // namespace yonder::base

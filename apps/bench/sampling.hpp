#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/clock.hpp"
#include "bench/results.hpp"

namespace yonder::bench {

/// One way to do a case's work.
struct Contender {
  std::string name;
  std::uint64_t bytes = 0;
  /// Does the work once, and returns how long its timed part took.
  std::function<Duration()> sample;
  /// Optional. Gets true before each turn and false after it.
  std::function<void(bool)> set_active{};
};

/// Gives the contenders short turns in rotating order, so that noise hits all alike. Exceeds the
/// budget where three turns for each need longer.
std::vector<Timing> race(const std::vector<Contender>& contenders, Duration budget);

template <typename Work>
Duration time_of(Work work) {
  const base::Time start = base::Clock::now();
  work();
  return base::Clock::now() - start;
}

}  // namespace yonder::bench

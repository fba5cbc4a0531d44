#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>

#include "yonder/path.hpp"

namespace yonder {

/// Totals of the transfers that this side has started and that have ended.
struct Counters {
  /// The successful transfers on one route.
  struct Traffic {
    std::uint64_t transfers = 0;  ///< How many there were.
    std::uint64_t bytes = 0;      ///< The sum of their sizes.
  };

  std::array<Traffic, 8> by_route{};  ///< The successful transfers. Read them with on().
  /// The number of failed transfers, including those that timed out or were cancelled.
  std::uint64_t failed = 0;
  /// The sum of the successful transfers' times from start to end.
  std::chrono::nanoseconds total_latency{};
  /// The longest time that a successful transfer took.
  std::chrono::nanoseconds max_latency{};

  /// Returns the totals of the successful transfers that took `route`.
  [[nodiscard]] const Traffic& on(Route route) const {
    return by_route.at(static_cast<std::size_t>(route));
  }
};

}  // namespace yonder

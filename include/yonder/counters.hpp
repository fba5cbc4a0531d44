#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>

#include "yonder/path.hpp"

namespace yonder {

/// Totals of the transfers that this side started and that have ended.
struct Counters {
  struct Traffic {
    std::uint64_t transfers = 0;
    std::uint64_t bytes = 0;
  };

  std::array<Traffic, 8> by_route{};  ///< The successful transfers. Read them with on().
  std::uint64_t failed = 0;           ///< Includes those that timed out or were cancelled.
  /// The sum of the successful transfers' times from start to end.
  std::chrono::nanoseconds total_latency{};
  std::chrono::nanoseconds max_latency{};

  [[nodiscard]] const Traffic& on(Route route) const {
    return by_route.at(static_cast<std::size_t>(route));
  }
};

}  // namespace yonder

#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "yonder/counters.hpp"
#include "yonder/options.hpp"

namespace yonder::engine {

/// Counters that any thread may add to.
class AtomicCounters {
 public:
  void add_success(Route route, std::uint64_t bytes, Duration latency) {
    transfers_[static_cast<std::size_t>(route)].fetch_add(1, relaxed);
    bytes_[static_cast<std::size_t>(route)].fetch_add(bytes, relaxed);
    total_latency_.fetch_add(latency.count(), relaxed);
    Duration::rep longest = max_latency_.load(relaxed);
    while (longest < latency.count() &&
           !max_latency_.compare_exchange_weak(longest, latency.count(), relaxed)) {
    }
  }
  void add_failure() { failed_.fetch_add(1, relaxed); }

  [[nodiscard]] Counters read() const {
    Counters counters;
    for (std::size_t route = 0; route < routes; ++route) {
      counters.by_route.at(route) = {transfers_.at(route), bytes_.at(route)};
    }
    counters.failed = failed_;
    counters.total_latency = Duration(total_latency_);
    counters.max_latency = Duration(max_latency_);
    return counters;
  }

 private:
  static constexpr auto relaxed = std::memory_order_relaxed;
  static constexpr std::size_t routes = std::tuple_size_v<decltype(Counters::by_route)>;

  std::array<std::atomic<std::uint64_t>, routes> transfers_{};
  std::array<std::atomic<std::uint64_t>, routes> bytes_{};
  std::atomic<std::uint64_t> failed_ = 0;
  std::atomic<Duration::rep> total_latency_ = 0;
  std::atomic<Duration::rep> max_latency_ = 0;
};

}  // namespace yonder::engine

#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>

#include "control/statistics.hpp"
#include "yonder/counters.hpp"
#include "yonder/options.hpp"

namespace yonder::engine {

/// Counts times. Bucket `k` takes those up to 2^k microseconds, and the last takes the rest.
struct Histogram {
  static constexpr std::size_t last_bucket = 26;

  void add(Duration time) {
    const auto nanoseconds = static_cast<std::uint64_t>(std::max<Duration::rep>(time.count(), 1));
    buckets[std::min<std::size_t>(std::bit_width((nanoseconds - 1) / 1000), last_bucket)].add();
    total_nanoseconds.add(nanoseconds);
  }
  [[nodiscard]] std::uint64_t count() const;

  std::array<control::Count, last_bucket + 1> buckets;
  control::Count total_nanoseconds;
};

/// The transfers that one side has started and that have ended. Thread-safe.
class AtomicCounters {
 public:
  /// A transfer that has no bytes is mostly a notification, so it is counted apart.
  enum Kind : std::uint8_t { reads, writes, empty, kinds };

  void add_success(Route route, bool write, std::uint64_t bytes, Duration latency) {
    if (bytes > 0) {
      traffic_.add(route, write, 1, bytes);
    }
    latencies_[bytes == 0 ? empty : write ? writes : reads].add(latency);
    raise_max_latency(latency.count());
  }
  void add_failure() { failed_.add(); }
  void add(const AtomicCounters& other);

  [[nodiscard]] Counters read() const;
  [[nodiscard]] const control::Traffic& traffic() const { return traffic_; }
  [[nodiscard]] const Histogram& latency(Kind kind) const { return latencies_.at(kind); }

 private:
  void raise_max_latency(Duration::rep latency) {
    Duration::rep longest = max_latency_.load(std::memory_order_relaxed);
    while (longest < latency &&
           !max_latency_.compare_exchange_weak(longest, latency, std::memory_order_relaxed)) {
    }
  }

  control::Traffic traffic_;
  std::array<Histogram, kinds> latencies_;
  control::Count failed_;
  std::atomic<Duration::rep> max_latency_ = 0;
};

}  // namespace yonder::engine

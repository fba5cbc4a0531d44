#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "bench/shape.hpp"
#include "yonder/memory.hpp"
#include "yonder/path.hpp"

namespace yonder::bench {

struct Timing {
  std::string name;
  std::uint64_t bytes = 0;  ///< Moved by each sample. 0 for work that moves none.
  std::uint64_t samples = 0;
  double p50_us = 0;
  double p99_us = 0;
  double max_us = 0;
  double spread = 0;  ///< The interquartile range over the median.

  [[nodiscard]] double gb_per_s() const { return static_cast<double>(bytes) / p50_us / 1000; }
  /// Above 1 if this is the faster one.
  [[nodiscard]] double speed_over(const Timing& other) const {
    return bytes == 0 ? other.p50_us / p50_us : gb_per_s() / other.gb_per_s();
  }
};

struct Result {
  std::string name;
  Shape shape;
  Path path;
  Timing timing;
  std::vector<Timing> references;
  std::uint64_t heap_bytes = 0;  ///< Held by one batch and its transfer, on the initiator.
  std::uint64_t initiator_staging = 0;
  std::uint64_t owner_staging = 0;
};

/// What all results of one run share.
struct Run {
  Direction operation = Direction::read;
  Memory memory;
  std::string provider;
  unsigned cores = 0;
  std::vector<std::string> skipped;  ///< References that could not be measured, and why.
};

}  // namespace yonder::bench

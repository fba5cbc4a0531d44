#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "bench/shape.hpp"
#include "yonder/memory.hpp"
#include "yonder/options.hpp"

namespace yonder::bench {

struct Options {
  std::string address;  ///< Of the owner. Empty to start one on loopback.
  std::string listen;
  bool insecure = false;
  Direction operation = Direction::read;
  Memory memory;
  std::string cases = "sizes,shapes,regions,tensors,under-load,scaling";
  std::optional<std::uint64_t> piece;  ///< Takes the place of `cases`.
  std::uint64_t pieces = 1;
  std::uint64_t working_set = std::uint64_t{256} << 20U;
  Duration time_per_case = std::chrono::seconds(1);
  bool as_json = false;
};

/// Times the cases and prints the results.
void run(const Options& options);
/// Is the owner for one run after another, until interrupted.
void serve(const std::string& listen, bool insecure);

}  // namespace yonder::bench

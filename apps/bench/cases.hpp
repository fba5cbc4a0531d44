#pragma once

#include <string>
#include <vector>

#include "bench/bench.hpp"
#include "bench/shape.hpp"

namespace yonder::bench {

enum class CaseKind : std::uint8_t {
  transfer,    ///< Moves the shape.
  tensors,     ///< Exposes and opens the shape's regions.
  under_load,  ///< Reads one piece while the shape's whole pool is being moved.
};

struct Case {
  std::string name;
  CaseKind kind = CaseKind::transfer;
  Shape shape;
};

/// In the order given, and each once.
std::vector<Case> select_cases(const Options& options);

}  // namespace yonder::bench

#pragma once

#include <string>
#include <vector>

#include "bench/rig.hpp"
#include "bench/sampling.hpp"

namespace yonder::bench {

std::vector<std::string> slice_names(const Shape& shape);

/// Moves one shape through Yonder, with a fresh plan each time.
class Mover {
 public:
  struct Checked {
    Path path;
    std::uint64_t heap_bytes = 0;
  };

  Mover(Rig& rig, Operation operation, const PoolPair& pools, const Shape& shape);

  /// The time includes building the batch, but not dealing its indices.
  Duration sample();
  /// Refers to this object.
  Contender as_contender(std::string name);
  /// One more transfer, whose bytes are checked.
  Checked check();

 private:
  Transfer start(const Plan& plan, Batch& batch) const;

  Rig& rig_;
  Operation operation_;
  const PoolPair& pools_;
  Shape shape_;
  Span local_;
  std::vector<RemoteRegion> slices_;
  Dealer dealer_;
  Batch batch_;
};

}  // namespace yonder::bench

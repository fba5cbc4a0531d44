#pragma once

#include <string>
#include <vector>

#include "bench/rig.hpp"
#include "bench/sampling.hpp"

namespace yonder::bench {

std::vector<std::string> slice_names(const Shape& shape);

/// Moves one shape through Yonder, with a fresh selection of pages each time.
class Mover {
 public:
  struct Checked {
    Path path;
    std::uint64_t heap_bytes = 0;
  };

  Mover(Rig& rig, Direction operation, const PoolPair& pools, const Shape& shape);

  /// The time includes building the batch, but not choosing its pages.
  Duration sample();
  /// The result refers to this object, and must not outlive it.
  Contender as_contender(std::string name);
  /// One more transfer, whose bytes are checked.
  Checked check();

 private:
  Transfer start(const PageSelection& selection, Batch& batch) const;

  Rig& rig_;
  Direction operation_;
  const PoolPair& pools_;
  Shape shape_;
  Span local_;
  std::vector<RemoteRegion> slices_;
  PageSampler sampler_;
  Batch batch_;
};

}  // namespace yonder::bench

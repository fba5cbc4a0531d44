#pragma once

#include <cstdint>
#include <span>

#include "bench/shape.hpp"
#include "yonder/context.hpp"

namespace yonder::bench {

/// One side's memory. Each byte starts as a function of its offset, so the side that receives
/// pieces can tell whether they are the right ones.
class Pool {
 public:
  /// Touches every page, which keeps page faults out of the timings.
  Pool(const Context& context, std::uint64_t size, Memory memory);

  [[nodiscard]] const Buffer& buffer() const { return buffer_; }

  /// Zeroes everything from the first destination to the end of the last.
  void scrub(std::span<const Placement> placements, std::uint64_t piece) const;
  /// Throws unless each piece holds its source's bytes and the gaps between them are still zero.
  void check(std::span<const Placement> placements, std::uint64_t piece) const;

 private:
  Buffer buffer_;
};

}  // namespace yonder::bench

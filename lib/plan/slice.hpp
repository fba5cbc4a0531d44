#pragma once

#include <algorithm>
#include <cstdint>

#include "plan/layout.hpp"

// Cuts a layout into the slices that steps move.
namespace yonder::plan {

/// Bytes that follow each other in a layout's order.
struct Range {
  std::size_t run = 0;
  std::uint64_t piece = 0;  ///< The first piece's index in that run.
  std::uint64_t skip = 0;   ///< The bytes of that piece that come before the range.
  std::uint64_t bytes = 0;
};

/// Part of one piece, or several whole pieces.
struct Slice : Range {
  std::uint64_t pieces = 0;
};

struct Limits {
  std::uint64_t bytes_alone = 0;     ///< The most bytes in a slice of one piece.
  std::uint64_t bytes_together = 0;  ///< The most bytes in a slice of several.
  std::uint64_t pieces = 1;
  std::uint64_t alone_from = 0;   ///< Pieces of this size or more get slices of their own.
  std::uint64_t least_piece = 0;  ///< A smaller piece joins no slice.
};

/// Decides whether a slice may go on into the next run.
class RunFilter {
 public:
  virtual ~RunFilter() = default;
  [[nodiscard]] virtual bool admits(const Run& next) const = 0;
};

/// Takes the first slice off `rest`, which is not empty.
Slice cut(const Layout& layout, Range& rest, const Limits& limits, const RunFilter& filter);

/// Returns what a range has of its first piece.
inline Segment first_piece(const Layout& layout, const Range& range) {
  const Segment whole = layout.piece(layout.runs[range.run], range.piece);
  return {whole.local + range.skip, whole.offset + range.skip,
          std::min(whole.size - range.skip, range.bytes)};
}

/// Whether the slice is one range of one local buffer.
bool is_contiguous_here(const Layout& layout, const Slice& slice);
/// Whether the slice is one range of one region.
bool is_contiguous_there(const Layout& layout, const Slice& slice);

/// The pieces that a slice has of one run.
class Pieces {
 public:
  Pieces(const Segment* listed, const Segment& first, const Run& run, std::uint64_t count)
      : listed_(listed), first_(first), run_(run), count_(count) {}

  [[nodiscard]] const Run& run() const { return run_; }
  [[nodiscard]] std::uint64_t count() const { return count_; }

  template <typename Visit>
  void for_each(Visit&& visit) const {
    if (listed_ != nullptr) {
      std::for_each_n(listed_, count_, visit);
      return;
    }
    for (std::uint64_t i = 0; i < count_; ++i) {
      visit(Segment(first_.local + i * run_.local_stride, first_.offset + i * run_.remote_stride,
                    first_.size));
    }
  }

 private:
  const Segment* listed_;
  Segment first_;
  const Run& run_;
  std::uint64_t count_;
};

/// Calls `visit` with the Pieces of each run that the slice touches.
template <typename Visit>
void for_each_run(const Layout& layout, const Slice& slice, Visit&& visit) {
  const Run* run = &layout.runs[slice.run];
  if (slice.pieces == 1) {
    return visit(Pieces(nullptr, first_piece(layout, slice), *run, 1));
  }
  for (std::uint64_t from = slice.piece, left = slice.pieces; left > 0; from = 0, ++run) {
    const std::uint64_t count = std::min(left, run->count - from);
    visit(Pieces(run->is_strided() ? nullptr : &layout.segments[run->first + from],
                 layout.piece(*run, from), *run, count));
    left -= count;
  }
}

}  // namespace yonder::plan

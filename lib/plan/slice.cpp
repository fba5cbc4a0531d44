#include "plan/slice.hpp"

namespace yonder::plan {
namespace {

void skip_pieces(const Layout& layout, Range& range, std::uint64_t count) {
  range.skip = 0;
  range.piece += count;
  if (range.piece == layout.runs[range.run].count) {
    ++range.run;
    range.piece = 0;
  }
}

/// Adds whole pieces of one run to the slice, from `from` on, and returns how many.
std::uint64_t take_pieces(const Layout& layout, const Run& run, std::uint64_t from,
                          const Limits& limits, Slice& slice) {
  const std::uint64_t most = std::min(run.count - from, limits.pieces - slice.pieces);
  const std::uint64_t room = limits.bytes_together - slice.bytes;
  const bool all_small = run.largest < limits.alone_from;
  std::uint64_t count = 0;
  std::uint64_t bytes = 0;
  if (all_small && most == run.count && run.bytes <= room && limits.least_piece == 0) {
    count = most;
    bytes = run.bytes;
  } else if (run.bytes / run.count == run.largest) {
    count = all_small && run.largest >= limits.least_piece ? std::min(most, room / run.largest) : 0;
    bytes = count * run.largest;
  } else {
    for (const Segment& next : layout.segments.subspan(run.first + from, most)) {
      if (next.size >= limits.alone_from || next.size < limits.least_piece ||
          next.size > room - bytes) {
        break;
      }
      bytes += next.size;
      ++count;
    }
  }
  slice.pieces += count;
  slice.bytes += bytes;
  return count;
}

template <typename Adjoins>
bool each_adjoins(const Layout& layout, const Slice& slice, Adjoins adjoins) {
  Range at = static_cast<const Range&>(slice);
  for (std::uint64_t left = slice.pieces; left > 1; --left) {
    const Run& run = layout.runs[at.run];
    const Segment piece = layout.piece(run, at.piece);
    skip_pieces(layout, at, 1);
    const Run& next_run = layout.runs[at.run];
    if (!adjoins(run, piece, next_run, layout.piece(next_run, at.piece))) {
      return false;
    }
  }
  return true;
}

}  // namespace

Slice cut(const Layout& layout, Range& rest, const Limits& limits, const RunFilter& filter) {
  Slice slice{{rest.run, rest.piece, rest.skip, 0}};
  Limits bounded = limits;
  bounded.bytes_together = std::min(limits.bytes_together, rest.bytes);
  for (bool more = rest.skip == 0 && limits.pieces > 1; more;) {
    const std::size_t run = rest.run;
    skip_pieces(layout, rest, take_pieces(layout, layout.runs[run], rest.piece, bounded, slice));
    more = rest.run != run && slice.bytes < bounded.bytes_together &&
           slice.pieces < limits.pieces && filter.admits(layout.runs[rest.run]);
  }
  if (slice.pieces == 0) {
    slice.pieces = 1;
    slice.bytes = std::min(first_piece(layout, rest).size, limits.bytes_alone);
    rest.skip += slice.bytes;
    if (rest.skip == layout.piece(layout.runs[rest.run], rest.piece).size) {
      skip_pieces(layout, rest, 1);
    }
  }
  rest.bytes -= slice.bytes;
  return slice;
}

bool is_contiguous_here(const Layout& layout, const Slice& slice) {
  return each_adjoins(
      layout, slice, [](const Run& run, Segment piece, const Run& next_run, Segment next) {
        return run.buffer == next_run.buffer && piece.local + piece.size == next.local;
      });
}

bool is_contiguous_there(const Layout& layout, const Slice& slice) {
  return each_adjoins(
      layout, slice, [](const Run& run, Segment piece, const Run& next_run, Segment next) {
        return run.remote == next_run.remote && piece.offset + piece.size == next.offset;
      });
}

}  // namespace yonder::plan

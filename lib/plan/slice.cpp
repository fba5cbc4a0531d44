#include "plan/slice.hpp"

#include <optional>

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

/// A strided run takes this many entries, and one more for every two rows that it picks by number.
constexpr std::uint64_t strided_entries = 8;

/// Adds as many pieces of a strided run as `most`, if there is room for their rows' numbers.
std::uint64_t take_strided(const Pattern& pattern, std::uint64_t from, std::uint64_t most,
                           std::uint64_t room, Slice& slice) {
  if (most == 0 || room <= strided_entries) {
    return 0;
  }
  slice.entries += strided_entries;
  if (pattern.row_numbers == none) {
    return most;
  }
  const std::uint64_t row_pieces = pattern.grid.row_pieces();
  const std::uint64_t lead = from % row_pieces;
  const std::uint64_t rows =
      std::min((lead + most - 1) / row_pieces + 1, 2 * (room - strided_entries));
  slice.entries += (rows + 1) / 2;
  return std::min(most, rows * row_pieces - lead);
}

/// Adds whole pieces of one run to the slice, from `from` on, and returns how many.
std::uint64_t take_pieces(const Layout& layout, const Run& run, std::uint64_t from,
                          const Limits& limits, Slice& slice) {
  const bool stays_strided = run.is_strided && limits.keeps_strides;
  const std::uint64_t entries_left = limits.entries - slice.entries;
  const std::uint64_t most = std::min(run.count - from, stays_strided ? UINT64_MAX : entries_left);
  const std::uint64_t room = limits.bytes_together - slice.bytes;
  const bool all_small = run.largest < limits.alone_from;
  std::uint64_t count = 0;
  std::uint64_t bytes = 0;
  if (run.is_strided || run.bytes / run.count == run.largest) {
    count = all_small && run.largest >= limits.least_piece ? std::min(most, room / run.largest) : 0;
    if (stays_strided) {
      count = take_strided(layout.patterns[run.first], from, count, entries_left, slice);
    }
    bytes = count * run.largest;
  } else if (all_small && most == run.count && run.bytes <= room && limits.least_piece == 0) {
    count = most;
    bytes = run.bytes;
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
  slice.entries += stays_strided ? 0 : count;
  slice.pieces += count;
  slice.bytes += bytes;
  return count;
}

/// Whether the slice is one range at the local end, or else at the remote one.
bool is_contiguous(const Layout& layout, const Slice& slice, bool here) {
  const Run& first = layout.runs[slice.run];
  std::optional<std::uint64_t> end;
  bool adjoins = true;
  const auto append = [&](std::uint64_t start, std::uint64_t size) {
    adjoins &= end.value_or(start) == start;
    end = start + size;
  };
  for_each_run(layout, slice, [&](const Pieces& pieces) {
    adjoins &= here ? pieces.run().buffer == first.buffer : pieces.run().remote == first.remote;
    if (!adjoins) {
      return;
    }
    if (const StridedPieces* strided = pieces.strided()) {
      const base::GridEnd& side = here ? strided->local : strided->remote;
      adjoins = base::is_dense(strided->window.grid, side);
      return append(side.row(0) + strided->window.skip, strided->window.bytes);
    }
    for (const Segment& piece : pieces.listed()) {
      append(here ? reinterpret_cast<std::uintptr_t>(piece.local) : piece.offset, piece.size);
      if (!adjoins) {
        return;
      }
    }
  });
  return adjoins;
}

}  // namespace

Slice cut(const Layout& layout, Range& rest, const Limits& limits, const RunFilter& filter) {
  Slice slice{{rest.run, rest.piece, rest.skip, 0}};
  Limits bounded = limits;
  bounded.bytes_together = std::min(limits.bytes_together, rest.bytes);
  for (bool more = rest.skip == 0 && limits.entries > 1; more;) {
    const std::size_t run = rest.run;
    skip_pieces(layout, rest, take_pieces(layout, layout.runs[run], rest.piece, bounded, slice));
    more = rest.run != run && slice.bytes < bounded.bytes_together &&
           slice.entries < limits.entries && filter.admits(layout.runs[rest.run]);
  }
  if (slice.pieces == 0) {
    const std::uint64_t size = layout.piece_size(layout.runs[rest.run], rest.piece);
    slice.pieces = slice.entries = 1;
    slice.bytes = std::min({size - rest.skip, rest.bytes, limits.bytes_alone});
    rest.skip += slice.bytes;
    if (rest.skip == size) {
      skip_pieces(layout, rest, 1);
    }
  }
  rest.bytes -= slice.bytes;
  return slice;
}

bool is_contiguous_here(const Layout& layout, const Slice& slice) {
  return slice.pieces == 1 || is_contiguous(layout, slice, true);
}

bool is_contiguous_there(const Layout& layout, const Slice& slice) {
  return slice.pieces == 1 || is_contiguous(layout, slice, false);
}

}  // namespace yonder::plan

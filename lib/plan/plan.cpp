#include "plan/plan.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/region_checks.hpp"
#include "base/streaming.hpp"

namespace yonder::plan {
namespace {

using base::fits;

/// A list this long outgrows a core's cache. It is written with non-temporal stores, because
/// loading the cache lines that it overwrites would take longer than building it.
constexpr std::uint64_t uncached_list_pieces = 65536;
/// Fewer rows than this take less room as a list.
constexpr std::uint64_t least_strided_rows = 16;

/// Returns `first + stride * index`. It saturates, so that an overflow fails the range check
/// instead of wrapping into the valid range.
std::uint64_t nth(std::uint64_t first, std::uint64_t stride, std::uint64_t index) {
  std::uint64_t result = 0;
  const bool overflows = __builtin_mul_overflow(stride, index, &result) ||
                         __builtin_add_overflow(result, first, &result);
  return overflows ? UINT64_MAX : result;
}

bool fits(const Piece& piece, std::uint64_t region_size, std::uint64_t local_size) {
  return fits(piece.remote_offset, piece.size, region_size) &&
         fits(piece.local_offset, piece.size, local_size);
}

// Each of the next three structs is one form of a list of pieces. all_fit() is a quick range check
// that may reject a valid list, which is then checked piece by piece with at(). operator[] does not
// guard against overflow, so it is only for a list that has passed the check.

struct Listed {
  std::span<const Piece> pieces;

  [[nodiscard]] std::uint64_t count() const { return pieces.size(); }
  [[nodiscard]] static bool all_fit(std::uint64_t /*region*/, std::uint64_t /*local*/) {
    return false;
  }
  [[nodiscard]] Piece at(std::uint64_t i) const { return pieces[i]; }
  Piece operator[](std::uint64_t i) const { return pieces[i]; }
};

struct Stepped {
  Strided steps;

  [[nodiscard]] std::uint64_t count() const { return steps.count; }
  [[nodiscard]] bool all_fit(std::uint64_t region_size, std::uint64_t local_size) const {
    return fits(at(count() - 1), region_size, local_size);
  }
  [[nodiscard]] Piece at(std::uint64_t i) const {
    return {nth(steps.first.remote_offset, steps.remote_stride, i),
            nth(steps.first.local_offset, steps.local_stride, i), steps.first.size};
  }
  Piece operator[](std::uint64_t i) const {
    return {steps.first.remote_offset + i * steps.remote_stride,
            steps.first.local_offset + i * steps.local_stride, steps.first.size};
  }
};

struct Paged {
  std::uint64_t size;
  std::span<const std::uint64_t> remote;
  std::span<const std::uint64_t> local;

  /// Returns whether all numbers are below `end`. It has no branch, so that it vectorises: a number
  /// that is too large sets the top bit of one of the two terms.
  static bool all_below(std::span<const std::uint64_t> numbers, std::uint64_t end) {
    std::uint64_t signs = 0;
    for (const std::uint64_t number : numbers) {
      signs |= number | (end - 1 - number);
    }
    return signs >> 63U == 0;
  }

  [[nodiscard]] std::uint64_t count() const { return remote.size(); }
  [[nodiscard]] bool all_fit(std::uint64_t region_size, std::uint64_t local_size) const {
    return size > 0 && all_below(remote, region_size / size) && all_below(local, local_size / size);
  }
  [[nodiscard]] Piece at(std::uint64_t i) const {
    return {nth(0, size, remote[i]), nth(0, size, local[i]), size};
  }
  Piece operator[](std::uint64_t i) const { return {remote[i] * size, local[i] * size, size}; }
};

[[noreturn]] void refuse_piece(std::uint64_t index, Piece piece, const Descriptor& region,
                               std::uint64_t local_size) {
  try {
    base::require_inside(region, piece.remote_offset, piece.size);
  } catch (const Error& failure) {
    base::fail(failure.code(), "piece ", index, ": ", failure.what());
  }
  base::fail(ErrorCode::out_of_range, "piece ", index, ": ", piece.size, " bytes at offset ",
             piece.local_offset, " lie outside the local span of ", local_size, " bytes");
}

template <typename Pieces>
void require_each_fits(const Pieces& pieces, const Descriptor& region, std::uint64_t local_size) {
  if (pieces.all_fit(region.size, local_size)) {
    return;
  }
  for (std::uint64_t i = 0; i < pieces.count(); ++i) {
    if (!fits(pieces.at(i), region.size, local_size)) {
      refuse_piece(i, pieces.at(i), region, local_size);
    }
  }
}

struct Appended {
  std::size_t segments = 0;
  std::uint64_t bytes = 0;
  std::uint64_t largest = 0;
};

/// Writes the pieces as segments from `first` on, and merges adjacent ones. `origin` is the
/// local base address. The arguments are passed by value, so that the compiler can
/// keep them in registers across the stores.
template <bool BypassCache, typename Pieces>
Appended append(const Pieces pieces, Segment* const first, bool may_extend,
                std::byte* const origin) {
  Appended appended;
  Segment* end = may_extend ? first - 1 : first;
  Segment growing = may_extend ? *end : Segment(origin, 0, 0);
  const auto write_out = [&] {
    if (growing.size == 0) {
      return;
    }
    appended.largest = std::max(appended.largest, growing.size);
    if constexpr (BypassCache) {
      base::store_past_cache(*end++, growing);
    } else {
      *end++ = growing;
    }
  };
  for (std::uint64_t i = 0; i < pieces.count(); ++i) {
    const Piece piece = pieces[i];
    if (piece.size == 0) {
      continue;
    }
    std::byte* const at = origin + piece.local_offset;
    if (piece.remote_offset == growing.offset + growing.size && at == growing.local + growing.size)
        [[unlikely]] {
      growing.size += piece.size;
    } else {
      write_out();
      growing = {at, piece.remote_offset, piece.size};
    }
    appended.bytes += piece.size;
  }
  write_out();
  if constexpr (BypassCache) {
    base::finish_stores_past_cache();
  }
  appended.segments = static_cast<std::size_t>(end - first);
  return appended;
}

}  // namespace

template <typename Pieces>
void Plan::check(const Ends& ends, const Pieces& pieces) const {
  if (pieces.count() > max_pieces - pieces_) {
    base::fail(ErrorCode::limit_exceeded, "a batch holds at most ", max_pieces, " pieces");
  }
  require_each_fits(pieces, ends.region, ends.local.size());
}

template <typename Pieces>
void Plan::add_listed(const Ends& ends, const Pieces& pieces) {
  const std::size_t before = segments_.size();
  const bool may_extend = !runs_.empty() && !runs_.back().is_strided() &&
                          runs_.back().remote == ends.remote && runs_.back().buffer == ends.buffer;
  // Nothing below can then throw once the plan has changed.
  if (runs_.size() == runs_.capacity()) {
    runs_.reserve(2 * runs_.size() + 1);
  }
  segments_.resize(before + pieces.count());
  Segment* const first = segments_.data() + before;
  auto* const origin = static_cast<std::byte*>(ends.local.data());
  const Appended appended = pieces.count() < uncached_list_pieces
                                ? append<false>(pieces, first, may_extend, origin)
                                : append<true>(pieces, first, may_extend, origin);
  segments_.resize(before + appended.segments);
  if (appended.bytes == 0) {
    return;
  }
  if (!may_extend) {
    runs_.push_back({.remote = ends.remote, .buffer = ends.buffer, .first = before});
  }
  Run& run = runs_.back();
  run.count += appended.segments;
  run.bytes += appended.bytes;
  run.largest = std::max(run.largest, appended.largest);
  pieces_ += appended.segments;
  bytes_ += appended.bytes;
}

void Plan::add(const Ends& ends, std::span<const Piece> pieces) {
  check(ends, Listed{pieces});
  add_listed(ends, Listed{pieces});
}

void Plan::add(const Ends& ends, const Strided& pieces) {
  const Stepped rows{pieces};
  check(ends, rows);
  const std::uint64_t size = pieces.first.size;
  const auto add_one = [&](const Piece& piece) { add_listed(ends, Listed{{&piece, 1}}); };
  if (size == 0 || (pieces.remote_stride == size && pieces.local_stride == size)) {
    return add_one({pieces.first.remote_offset, pieces.first.local_offset, size * pieces.count});
  }
  if (pieces.count < least_strided_rows || (pieces.remote_stride | pieces.local_stride) == 0) {
    return add_listed(ends, rows);
  }
  // The first and the last row are listed, so that they merge with their neighbours.
  add_one(rows[0]);
  const std::uint64_t count = pieces.count - 2;
  runs_.push_back({ends.remote, ends.buffer, segments_.size(), count, count * size, size,
                   pieces.remote_stride, pieces.local_stride});
  segments_.emplace_back(static_cast<std::byte*>(ends.local.data()) + rows[1].local_offset,
                         rows[1].remote_offset, size);
  pieces_ += count;
  bytes_ += count * size;
  add_one(rows[pieces.count - 1]);
}

void Plan::add_pages(const Ends& ends, std::uint64_t page_size,
                     std::span<const std::uint64_t> remote_pages,
                     std::span<const std::uint64_t> local_pages) {
  if (remote_pages.size() != local_pages.size()) {
    base::fail(ErrorCode::invalid_argument, "there are ", remote_pages.size(),
               " remote page numbers but ", local_pages.size(), " local ones");
  }
  const Paged pages{page_size, remote_pages, local_pages};
  check(ends, pages);
  add_listed(ends, pages);
}

void Plan::clear() noexcept {
  runs_.clear();
  segments_.clear();
  pieces_ = bytes_ = 0;
}

}  // namespace yonder::plan

#include "transfer/plan.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "memory/range.hpp"
#include "transfer/host_copy.hpp"

namespace yonder::transfer {
namespace {

using memory::fits;

/// A list this long outgrows a core's cache. It is written with non-temporal stores, because
/// loading the cache lines that it overwrites would take longer than building it.
constexpr std::uint64_t uncached_list_pieces = 65536;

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
    peer::require_inside(region, piece.remote_offset, piece.size);
  } catch (const Error& failure) {
    base::fail(failure.code(), "piece ", index, ": ", failure.what());
  }
  base::fail(ErrorCode::out_of_range, "piece ", index, ": ", piece.size, " bytes at offset ",
             piece.local_offset, " lie outside the local span of ", local_size, " bytes");
}

template <typename Pieces>
void require_each_fits(const Pieces& pieces, const Descriptor& region, std::uint64_t local_size) {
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

/// Writes the pieces as segments from `first` on, and merges adjacent ones. `origin` gives the
/// local base address and the indices. The arguments are passed by value, so that the compiler can
/// keep them in registers across the stores.
template <bool BypassCache, typename Pieces>
Appended append(const Pieces pieces, Segment* const first, bool may_extend, const Segment origin) {
  Appended appended;
  Segment* end = may_extend ? first - 1 : first;
  Segment growing = may_extend ? *end : origin;
  const auto write_out = [&] {
    if (growing.size == 0) {
      return;
    }
    appended.largest = std::max(appended.largest, growing.size);
    if constexpr (BypassCache) {
      store_past_cache(*end++, growing);
    } else {
      *end++ = growing;
    }
  };
  for (std::uint64_t i = 0; i < pieces.count(); ++i) {
    const Piece piece = pieces[i];
    if (piece.size == 0) {
      continue;
    }
    std::byte* const at = origin.local + piece.local_offset;
    if (piece.remote_offset == growing.offset + growing.size && at == growing.local + growing.size)
        [[unlikely]] {
      growing.size += piece.size;
    } else {
      write_out();
      growing = {at, piece.remote_offset, piece.size, origin.remote, origin.local_buffer};
    }
    appended.bytes += piece.size;
  }
  write_out();
  if constexpr (BypassCache) {
    finish_stores_past_cache();
  }
  appended.segments = static_cast<std::size_t>(end - first);
  return appended;
}

}  // namespace

std::uint32_t Plan::remote_index(const peer::Remote& remote) const {
  const auto found = indices_.find(&remote);
  return found != indices_.end() ? found->second : static_cast<std::uint32_t>(remotes_.size());
}

std::uint32_t Plan::local_buffer_index(const LocalBuffer& local_buffer) const {
  const auto fresh = static_cast<std::uint32_t>(local_buffers_.size());
  if (local_buffer.block) {
    const auto found = indices_.find(local_buffer.block.get());
    return found != indices_.end() ? found->second : fresh;
  }
  if (local_buffers_.empty() || local_buffers_.back().block ||
      local_buffers_.back().range.device != local_buffer.range.device) {
    return fresh;
  }
  // Unregistered host memory needs only its address, so one LocalBuffer serves for all of it.
  const fabric::Range& last = local_buffers_.back().range;
  const bool same = last.data == local_buffer.range.data && last.size == local_buffer.range.size;
  return last.device == nullptr || same ? fresh - 1 : fresh;
}

template <typename Pieces>
void Plan::add_pieces(const RemotePointer& remote, Span local, const Pieces& pieces) {
  if (!remotes_.empty() && &remotes_.front()->session() != &remote->session()) {
    base::fail(ErrorCode::invalid_argument, "a batch takes the regions of one peer only");
  }
  const std::size_t before = segments_.size();
  const std::uint64_t count = pieces.count();
  if (count > max_pieces - before) {
    base::fail(ErrorCode::limit_exceeded, "a batch holds at most ", max_pieces, " pieces");
  }
  LocalBuffer local_buffer = LocalBuffer::of(local);
  if (!pieces.all_fit(remote->descriptor.size, local.size())) {
    require_each_fits(pieces, remote->descriptor, local.size());
  }
  const std::uint32_t in_remote = remote_index(*remote);
  const std::uint32_t in_local_buffer = local_buffer_index(local_buffer);

  segments_.resize(before + count);
  Segment* const first = segments_.data() + before;
  const bool may_extend =
      before > 0 && first[-1].remote == in_remote && first[-1].local_buffer == in_local_buffer;
  const Segment origin(static_cast<std::byte*>(local.data()), 0, 0, in_remote, in_local_buffer);
  const Appended appended = count < uncached_list_pieces
                                ? append<false>(pieces, first, may_extend, origin)
                                : append<true>(pieces, first, may_extend, origin);
  segments_.resize(before + appended.segments);
  bytes_ += appended.bytes;
  largest_ = std::max(largest_, appended.largest);

  if (in_remote == remotes_.size()) {
    remotes_.push_back(remote);
    indices_.emplace(remote.get(), in_remote);
  }
  if (in_local_buffer == local_buffers_.size()) {
    if (local_buffer.block) {
      indices_.emplace(local_buffer.block.get(), in_local_buffer);
    }
    local_buffers_.push_back(std::move(local_buffer));
  }
}

void Plan::add(const RemotePointer& remote, Span local, std::span<const Piece> pieces) {
  add_pieces(remote, local, Listed{pieces});
}

void Plan::add(const RemotePointer& remote, Span local, const Strided& pieces) {
  add_pieces(remote, local, Stepped{pieces});
}

void Plan::add_pages(const RemotePointer& remote, Span local, std::uint64_t page_size,
                     std::span<const std::uint64_t> remote_pages,
                     std::span<const std::uint64_t> local_pages) {
  if (remote_pages.size() != local_pages.size()) {
    base::fail(ErrorCode::invalid_argument, "there are ", remote_pages.size(),
               " remote page numbers but ", local_pages.size(), " local ones");
  }
  add_pieces(remote, local, Paged{page_size, remote_pages, local_pages});
}

void Plan::clear() noexcept {
  segments_.clear();
  remotes_.clear();
  local_buffers_.clear();
  indices_.clear();
  bytes_ = largest_ = 0;
}

}  // namespace yonder::transfer

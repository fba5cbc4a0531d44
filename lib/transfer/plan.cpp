#include "transfer/plan.hpp"

#include "base/error.hpp"

namespace yonder::transfer {
namespace {

bool fits(std::uint64_t offset, std::uint64_t size, std::uint64_t within) {
  return offset <= within && size <= within - offset;
}

/// Saturates, so that an overflow fails the range check instead of wrapping into it.
std::uint64_t nth(std::uint64_t first, std::uint64_t stride, std::uint64_t index) {
  std::uint64_t result = 0;
  const bool overflows = __builtin_mul_overflow(stride, index, &result) ||
                         __builtin_add_overflow(result, first, &result);
  return overflows ? UINT64_MAX : result;
}

[[noreturn]] void refuse_piece(std::uint64_t index, Piece piece, const Descriptor& region,
                               std::uint64_t local_size) {
  try {
    require_inside(region, piece.remote_offset, piece.size);
  } catch (const Error& failure) {
    base::fail(failure.code(), "piece ", index, ": ", failure.what());
  }
  base::fail(ErrorCode::out_of_range, "piece ", index, ": ", piece.size, " bytes at offset ",
             piece.local_offset, " lie outside the local span of ", local_size, " bytes");
}

}  // namespace

void require_inside(const Descriptor& region, std::uint64_t offset, std::uint64_t size) {
  if (!fits(offset, size, region.size)) {
    base::fail(ErrorCode::out_of_range, size, " bytes at offset ", offset,
               " lie outside the region ", base::quote(region.name), ", which has ", region.size,
               " bytes");
  }
}

std::uint32_t Plan::remote_index(const peer::Remote& remote) const {
  const auto found = indices_.find(&remote);
  return found != indices_.end() ? found->second : static_cast<std::uint32_t>(remotes_.size());
}

std::uint32_t Plan::place_index(const Place& place) const {
  const auto fresh = static_cast<std::uint32_t>(places_.size());
  if (place.block) {
    const auto found = indices_.find(place.block.get());
    return found != indices_.end() ? found->second : fresh;
  }
  if (places_.empty() || places_.back().block ||
      places_.back().range.device != place.range.device) {
    return fresh;
  }
  // Plain host memory is reached by address alone, so one place serves for all of it.
  const fabric::Range& last = places_.back().range;
  const bool same = last.data == place.range.data && last.size == place.range.size;
  return last.device == nullptr || same ? fresh - 1 : fresh;
}

template <typename PieceAt>
void Plan::add_pieces(const RemotePointer& remote, Span local, std::uint64_t count,
                      PieceAt piece_at) {
  if (!remotes_.empty() && &remotes_.front()->session() != &remote->session()) {
    base::fail(ErrorCode::invalid_argument, "a batch takes the regions of one peer only");
  }
  const std::size_t before = segments_.size();
  if (count > max_pieces - before) {
    base::fail(ErrorCode::limit_exceeded, "a batch holds at most ", max_pieces, " pieces");
  }
  Place place = Place::of(local);
  const std::uint32_t in_remote = remote_index(*remote);
  const std::uint32_t in_place = place_index(place);
  const std::uint64_t region_size = remote->descriptor.size;
  auto* const origin = static_cast<std::byte*>(local.data());

  segments_.resize(before + count);
  Segment* end = segments_.data() + before;
  const std::uint64_t last_size = before > 0 ? end[-1].size : 0;
  // Where a piece must start to extend the last segment. No piece of any size starts at null.
  std::uint64_t next_offset = 0;
  std::byte* next_local = nullptr;
  if (before > 0 && end[-1].remote == in_remote && end[-1].place == in_place) {
    next_offset = end[-1].offset + last_size;
    next_local = end[-1].local + last_size;
  }
  const std::uint64_t local_size = local.size();
  std::uint64_t added = 0;
  for (std::uint64_t i = 0; i < count; ++i) {
    const Piece piece = piece_at(i);
    if (!fits(piece.remote_offset, piece.size, region_size) ||
        !fits(piece.local_offset, piece.size, local_size)) [[unlikely]] {
      segments_.resize(before);
      if (before > 0) {
        segments_.back().size = last_size;
      }
      refuse_piece(i, piece, remote->descriptor, local_size);
    }
    if (piece.size == 0) {
      continue;
    }
    std::byte* const at = origin + piece.local_offset;
    if (piece.remote_offset == next_offset && at == next_local) {
      end[-1].size += piece.size;
    } else {
      std::construct_at(end++, at, piece.remote_offset, piece.size, in_remote, in_place);
    }
    next_offset = piece.remote_offset + piece.size;
    next_local = at + piece.size;
    added += piece.size;
  }
  segments_.resize(static_cast<std::size_t>(end - segments_.data()));
  bytes_ += added;

  if (in_remote == remotes_.size()) {
    remotes_.push_back(remote);
    indices_.emplace(remote.get(), in_remote);
  }
  if (in_place == places_.size()) {
    if (place.block) {
      indices_.emplace(place.block.get(), in_place);
    }
    places_.push_back(std::move(place));
  }
}

void Plan::add(const RemotePointer& remote, Span local, std::span<const Piece> pieces) {
  add_pieces(remote, local, pieces.size(), [pieces](std::uint64_t i) { return pieces[i]; });
}

void Plan::add(const RemotePointer& remote, Span local, const Strided& pieces) {
  add_pieces(remote, local, pieces.count, [pieces](std::uint64_t i) {
    return Piece{nth(pieces.first.remote_offset, pieces.remote_stride, i),
                 nth(pieces.first.local_offset, pieces.local_stride, i), pieces.first.size};
  });
}

void Plan::add_pages(const RemotePointer& remote, Span local, std::uint64_t page_size,
                     std::span<const std::uint64_t> remote_pages,
                     std::span<const std::uint64_t> local_pages) {
  if (remote_pages.size() != local_pages.size()) {
    base::fail(ErrorCode::invalid_argument, "there are ", remote_pages.size(),
               " remote page numbers but ", local_pages.size(), " local ones");
  }
  add_pieces(remote, local, remote_pages.size(), [=](std::uint64_t i) {
    return Piece{nth(0, page_size, remote_pages[i]), nth(0, page_size, local_pages[i]), page_size};
  });
}

void Plan::clear() noexcept {
  segments_.clear();
  remotes_.clear();
  places_.clear();
  indices_.clear();
  bytes_ = 0;
}

}  // namespace yonder::transfer

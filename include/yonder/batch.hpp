#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "yonder/export.hpp"
#include "yonder/layout.hpp"
#include "yonder/region.hpp"
#include "yonder/span.hpp"

namespace yonder {

/// A contiguous range of bytes to move, given by its place at both ends.
struct Piece {
  std::uint64_t remote_offset = 0;  ///< Bytes from the start of the remote region.
  std::uint64_t local_offset = 0;   ///< Bytes from the start of the local span.
  std::uint64_t size = 0;           ///< The length in bytes.
};

/// Pieces of one size that lie at regular distances, such as a column of a matrix.
struct Strided {
  Piece first{};                    ///< The first piece. The others have the same size.
  std::uint64_t count = 0;          ///< The number of pieces.
  std::uint64_t remote_stride = 0;  ///< Bytes from one piece's start to the next, in the region.
  std::uint64_t local_stride = 0;   ///< The same distance in the local span.
};

/// A list of pieces that Peer::read or Peer::write moves as one transfer. The pieces may lie in
/// several regions, which must all have been opened from that Peer.
///
/// Adding checks the ranges and merges neighbouring pieces, so that work is done only once: you can
/// use a batch any number of times, for reads and for writes. A call that throws adds nothing.
/// Changing or destroying a batch does not affect its running transfers. The local memory must stay
/// allocated while it is in the batch. Pieces move in no fixed order, so their destinations should
/// not overlap. While one thread changes a batch, no other thread may use it.
class YONDER_API Batch {
 public:
  Batch() noexcept = default;
  Batch(Batch&&) noexcept = default;
  Batch& operator=(Batch&&) noexcept = default;

  /// Adds one piece, which pairs all of `local` with the region's bytes from `remote_offset` on.
  Batch& add(const RemoteRegion& remote, std::uint64_t remote_offset, Span local);
  /// Adds a list of pieces. Their local offsets count from the start of `local`.
  Batch& add(const RemoteRegion& remote, Span local, std::span<const Piece> pieces);
  /// Adds evenly spaced pieces. Their local offsets count from the start of `local`.
  Batch& add(const RemoteRegion& remote, Span local, const Strided& pieces);
  /// Pairs page `remote_pages[i]` of the region with page `local_pages[i]` of `local`, for each
  /// `i`. Page `n` is the `page_size` bytes at the offset `n * page_size`.
  Batch& add_pages(const RemoteRegion& remote, Span local, std::uint64_t page_size,
                   std::span<const std::uint64_t> remote_pages,
                   std::span<const std::uint64_t> local_pages);
  /// Pairs the array `there` in the region with the array `here` in `local`. Both may have any
  /// strides, and must match as ArrayLayout describes. This call takes the same time and memory for
  /// arrays of any size. If items of the destination overlap, the transfer fails with
  /// ErrorCode::invalid_argument.
  Batch& add(const RemoteRegion& remote, const ArrayLayout& there, Span local,
             const ArrayLayout& here);
  /// Pairs page `remote_pages[i]` of the array `there` with page `local_pages[i]` of the array
  /// `here`. A page is all the items that share one index on the first axis. The pages of the two
  /// arrays must match as ArrayLayout describes.
  Batch& add_pages(const RemoteRegion& remote, const ArrayLayout& there, Span local,
                   const ArrayLayout& here, std::span<const std::uint64_t> remote_pages,
                   std::span<const std::uint64_t> local_pages);

  /// Empties the batch and keeps its capacity.
  void clear() noexcept;

  /// Returns the number of pieces after merging, without empty pieces. Pages that are picked from
  /// arrays or from a Table are merged only if many of them are neighbours.
  [[nodiscard]] std::size_t piece_count() const noexcept;
  /// Returns the number of bytes that one transfer of this batch moves.
  [[nodiscard]] std::uint64_t byte_count() const noexcept;

 private:
  friend struct Internal;
  std::shared_ptr<void> state_;
};

}  // namespace yonder

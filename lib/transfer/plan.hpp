#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "peer/checks.hpp"
#include "peer/remote.hpp"
#include "transfer/registered_block.hpp"
#include "yonder/batch.hpp"

namespace yonder::transfer {

/// A run of bytes that is contiguous at both ends. It is never empty.
struct Segment {
  // Leaves the fields unset, so that making room for millions writes nothing.
  Segment() {}  // NOLINT(*-member-init,*-use-equals-default)
  Segment(std::byte* at, std::uint64_t remote_offset, std::uint64_t bytes,
          std::uint32_t remote_index, std::uint32_t local_buffer_index)
      : local(at),
        offset(remote_offset),
        size(bytes),
        remote(remote_index),
        local_buffer(local_buffer_index) {}

  std::byte* local;
  std::uint64_t offset;
  std::uint64_t size;
  std::uint32_t remote;        ///< An index into Layout::remotes.
  std::uint32_t local_buffer;  ///< An index into Layout::local_buffers.
};

/// What one transfer moves. It owns nothing.
struct Layout {
  std::span<const Segment> segments;
  std::span<const std::shared_ptr<peer::Remote>> remotes;
  std::span<const LocalBuffer> local_buffers;
  std::uint64_t bytes = 0;
  std::uint64_t largest = 0;  ///< The size of the largest segment.
};

/// The contents of a Batch. Each add is all or nothing.
class Plan {
 public:
  using RemotePointer = std::shared_ptr<peer::Remote>;

  static constexpr std::size_t max_pieces = std::size_t{1} << 26;

  void add(const RemotePointer& remote, Span local, std::span<const Piece> pieces);
  void add(const RemotePointer& remote, Span local, const Strided& pieces);
  void add_pages(const RemotePointer& remote, Span local, std::uint64_t page_size,
                 std::span<const std::uint64_t> remote_pages,
                 std::span<const std::uint64_t> local_pages);
  void clear() noexcept;

  [[nodiscard]] Layout layout() const {
    return {segments_, remotes_, local_buffers_, bytes_, largest_};
  }

 private:
  template <typename Pieces>
  void add_pieces(const RemotePointer& remote, Span local, const Pieces& pieces);
  [[nodiscard]] std::uint32_t remote_index(const peer::Remote& remote) const;
  [[nodiscard]] std::uint32_t local_buffer_index(const LocalBuffer& local_buffer) const;

  std::vector<Segment> segments_;
  std::vector<RemotePointer> remotes_;
  std::vector<LocalBuffer> local_buffers_;
  /// Maps the address of each Remote or RegisteredBlock to its index in the vectors above.
  std::unordered_map<const void*, std::uint32_t> indices_;
  std::uint64_t bytes_ = 0;
  std::uint64_t largest_ = 0;
};

}  // namespace yonder::transfer

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace yonder::plan {

/// A piece: bytes that are contiguous at both ends. It is never empty.
struct Segment {
  // Leaves the fields unset, so that making room for millions writes nothing.
  Segment() {}  // NOLINT(*-member-init,*-use-equals-default)
  Segment(std::byte* at, std::uint64_t remote_offset, std::uint64_t bytes)
      : local(at), offset(remote_offset), size(bytes) {}

  std::byte* local;
  std::uint64_t offset;
  std::uint64_t size;
};

/// Pieces between one region and one local buffer. Either they are all listed in the layout's
/// table, or only the first is, and strides give the rest.
struct Run {
  /// The plan's user numbers the regions and the buffers.
  std::uint32_t remote = 0;
  std::uint32_t buffer = 0;
  std::size_t first = 0;  ///< An index into Layout::segments.
  std::uint64_t count = 0;
  std::uint64_t bytes = 0;
  std::uint64_t largest = 0;
  std::uint64_t remote_stride = 0;
  std::uint64_t local_stride = 0;

  [[nodiscard]] bool is_strided() const { return (remote_stride | local_stride) != 0; }
};

/// What one transfer moves. It owns nothing.
struct Layout {
  std::span<const Run> runs;
  std::span<const Segment> segments;
  std::uint64_t bytes = 0;

  [[nodiscard]] Segment piece(const Run& run, std::uint64_t index) const {
    if (!run.is_strided()) {
      return segments[run.first + index];
    }
    const Segment& first = segments[run.first];
    return {first.local + index * run.local_stride, first.offset + index * run.remote_stride,
            first.size};
  }
};

}  // namespace yonder::plan

#pragma once

#include <cstdint>
#include <span>

#include "base/reason.hpp"
#include "transfer/job.hpp"

namespace yonder::peer {
class Link;
}

namespace yonder::transfer {

/// A slice of this size hides the cost of posting an operation, and does not delay a cancellation
/// or a small transfer for long.
constexpr std::uint64_t usual_slice_bytes = std::uint64_t{1} << 20;

/// The part of a job that one step moves: part of one segment, or several whole segments. Its local
/// bytes lie in one kind of memory, and so do its remote bytes.
struct Slice {
  std::span<const Segment> segments;
  std::uint64_t skip = 0;  ///< If the slice is part of one segment, its offset in that segment.
  std::uint64_t bytes = 0;
  Transport transport = Transport::wire;
  base::Reason transport_reason;

  [[nodiscard]] const Segment& first() const { return segments.front(); }
  [[nodiscard]] std::uint64_t size_of(const Segment& segment) const {
    return segments.size() == 1 ? bytes : segment.size;
  }
  [[nodiscard]] bool is_contiguous_here() const;
  [[nodiscard]] bool is_contiguous_there() const;
};

struct TransportChoice {
  Transport transport = Transport::wire;
  base::Reason reason;  ///< Why a faster transport is not used, or null if this is no fallback.
};

/// For a read, this maps the region on first use, which can be slow.
TransportChoice choose_transport(const Job& job, peer::Remote& remote,
                                 const LocalBuffer& local_buffer);

/// Cuts jobs into the slices that suit one link.
class Slicer {
 public:
  explicit Slicer(peer::Link& link);

  /// Takes the next slice off the job. A slice for the provider has at most `most_bytes`. Throws if
  /// one of the slice's regions was closed.
  Slice next_slice(Job& job, std::uint64_t most_bytes) const;

 private:
  struct Limits {
    std::uint64_t bytes_alone;     ///< The most bytes in a slice of one segment.
    std::uint64_t bytes_together;  ///< The most bytes in a slice of several segments.
    std::size_t segments;
    std::uint64_t alone_from;  ///< Segments of this size or more get slices of their own.

    /// Returns how many segments the next slice takes, or 0 if each must be examined to tell.
    [[nodiscard]] std::size_t count_without_scan(const Job& job) const;
  };

  [[nodiscard]] Limits local_limits(const Job& job, Transport transport, const peer::Remote& remote,
                                    const LocalBuffer& local_buffer) const;
  [[nodiscard]] Limits wire_limits(const Job& job, const peer::Remote& remote,
                                   const LocalBuffer& local_buffer, std::uint64_t most_bytes) const;

  peer::Link& link_;
  std::uint64_t slot_size_;
  std::uint64_t pack_below_;
};

}  // namespace yonder::transfer

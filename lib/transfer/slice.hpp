#pragma once

#include <cstdint>
#include <span>

#include "base/reason.hpp"
#include "transfer/job.hpp"

namespace yonder::peer {
class Link;
}

namespace yonder::transfer {

/// Long enough to hide the cost of an operation, and short enough that a cancellation or a small
/// transfer does not wait for long behind it.
constexpr std::uint64_t usual_slice_bytes = std::uint64_t{1} << 20;

/// The part of a job that one step moves: some of one segment, or several whole ones. Each side of
/// it lies in one kind of memory.
struct Slice {
  std::span<const Segment> segments;
  std::uint64_t skip = 0;  ///< Bytes left out at the start of a single segment.
  std::uint64_t bytes = 0;
  Carrier carrier = Carrier::wire;
  base::Reason carrier_reason;

  [[nodiscard]] const Segment& first() const { return segments.front(); }
  [[nodiscard]] std::uint64_t size_of(const Segment& segment) const {
    return segments.size() == 1 ? bytes : segment.size;
  }
  [[nodiscard]] bool is_contiguous_here() const;
  [[nodiscard]] bool is_contiguous_there() const;
};

struct CarrierChoice {
  Carrier carrier = Carrier::wire;
  base::Reason reason;  ///< Null unless a faster one should have been possible.
};

/// For a read this maps the region on first use, which can be slow.
CarrierChoice choose_carrier(const Job& job, peer::Remote& remote, const Place& place);

/// Cuts jobs into the slices that suit one link.
class Cutter {
 public:
  explicit Cutter(peer::Link& link);

  /// Takes the next slice off the job. Over the wire, it has at most `most_bytes`.
  /// Throws if one of its regions was closed.
  Slice cut(Job& job, std::uint64_t most_bytes) const;

 private:
  struct Limits {
    std::uint64_t bytes_alone;     ///< Of a slice of one segment.
    std::uint64_t bytes_together;  ///< Of a slice of several.
    std::size_t segments;
    std::uint64_t alone_from;  ///< Segments of this size or more get slices of their own.

    /// How many segments the next slice takes, if that shows without a look at each. Else 0.
    [[nodiscard]] std::size_t count_at_a_glance(const Job& job) const;
  };

  [[nodiscard]] Limits local_limits(const Job& job, Carrier carrier, const peer::Remote& remote,
                                    const Place& place) const;
  [[nodiscard]] Limits wire_limits(const Job& job, const peer::Remote& remote, const Place& place,
                                   std::uint64_t most_bytes) const;

  peer::Link& link_;
  std::uint64_t slot_size_;
  std::uint64_t pack_below_;
};

}  // namespace yonder::transfer

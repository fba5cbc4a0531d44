#pragma once

#include <array>
#include <atomic>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.hpp"
#include "base/event.hpp"
#include "base/reason.hpp"
#include "transfer/plan.hpp"
#include "yonder/transfer.hpp"

namespace yonder::transfer {

/// What takes a step's bytes from one process to the other, the fastest first.
enum class Carrier : std::uint8_t {
  local,   ///< The side whose memory changes copies from the other's.
  bounce,  ///< The same, from a slab on the GPU into which the other side has copied.
  relay,   ///< The same, from a slot in host memory.
  wire,    ///< The provider.
};

/// How one step's bytes go.
struct Way {
  Route initiator = Route::direct;
  Route owner = Route::direct;
  base::Reason initiator_reason;
  base::Reason owner_reason;
  base::Reason connection_reason;  ///< Why not the local path, a better provider or more lanes.

  [[nodiscard]] bool is_fallback() const {
    return initiator_reason || owner_reason || connection_reason;
  }
  [[nodiscard]] std::string explanation() const;
};

/// The sum of a transfer's steps.
class PathRecord {
 public:
  void add(const Way& way, std::uint64_t bytes, unsigned lane);
  [[nodiscard]] Route route() const { return std::max(busiest(initiator_), busiest(owner_)); }
  [[nodiscard]] Path path(const std::string& provider) const;

 private:
  using BytesByRoute = std::array<std::uint64_t, static_cast<std::size_t>(Route::staged) + 1>;
  static Route busiest(const BytesByRoute& bytes);

  BytesByRoute initiator_{};
  BytesByRoute owner_{};
  std::uint32_t lanes_ = 0;
  Way first_reasons_;
};

/// One transfer. What is not constant after its start is guarded by its Scheduler's lock.
struct Job {
  using Queue = std::list<std::shared_ptr<Job>>;

  /// Gives up what keeps regions, buffers and the connection alive.
  void let_go() {
    layout = {};
    plan.reset();
    only_remote.reset();
    only_place.block.reset();
    milestone.reset();
  }

  [[nodiscard]] std::uint64_t uncut_bytes() const { return layout.bytes - bytes_cut; }
  [[nodiscard]] Error timeout_error(Duration allowed) const;

  std::shared_ptr<peer::Session> session;
  bool write = false;
  bool allow_fallback = true;
  base::Time started;
  Duration timeout{};
  std::unique_ptr<memory::Milestone> milestone;  ///< That it waits for before it begins.
  std::string notice;
  bool notice_is_due = false;  ///< The peer has yet to accept it.

  /// Points into `plan`, or else into the three fields after it.
  Layout layout;
  std::shared_ptr<const Plan> plan;
  Segment only_segment;
  std::shared_ptr<peer::Remote> only_remote;
  Place only_place;

  Queue* queue = nullptr;  ///< Null once nothing is left to do.
  Queue::iterator place_in_queue;
  std::size_t next_segment = 0;
  std::uint64_t next_offset = 0;  ///< Within that segment.
  std::uint64_t bytes_cut = 0;
  unsigned steps = 0;
  bool first_lane_only = false;
  std::uint32_t attached_lanes = 1;
  Carrier best_carrier = Carrier::local;
  base::Reason demoted_because;  ///< Why it started over with a slower one.

  std::atomic<bool> aborted = false;
  base::Time aborted_at;
  std::optional<Error> error;
  PathRecord path;
  std::vector<std::unique_ptr<memory::Hold>> holds;
  std::optional<std::uint64_t> tag;
  std::atomic<bool> has_tag = false;
  Transfer::Callback callback;
  std::atomic<bool> has_callback = false;
  bool callback_is_due = false;  ///< It was set before the end, so the callback thread runs it.
  base::Event ended;
};

}  // namespace yonder::transfer

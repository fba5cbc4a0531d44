#pragma once

#include <array>
#include <atomic>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.hpp"
#include "base/latch.hpp"
#include "base/reason.hpp"
#include "transfer/plan.hpp"
#include "yonder/transfer.hpp"

namespace yonder::transfer {

/// The mechanisms that carry a step's bytes between processes, from fastest to slowest.
enum class Transport : std::uint8_t {
  local,   ///< The process whose memory changes copies straight from the other's memory.
  bounce,  ///< As local, but through a GPU slab that the other process fills.
  relay,   ///< As local, but through a host slot that the other process fills.
  wire,    ///< The libfabric provider reads or writes.
};

/// The route that each side of one step takes, and the reasons for any fallback.
struct StepPath {
  Route initiator = Route::direct;
  Route owner = Route::direct;
  base::Reason initiator_reason;
  base::Reason owner_reason;
  /// Why the connection lacks the local path, a better provider or more lanes.
  base::Reason connection_reason;

  [[nodiscard]] bool is_fallback() const {
    return initiator_reason || owner_reason || connection_reason;
  }
  [[nodiscard]] std::string explanation() const;
};

/// Adds up the paths of a transfer's steps, for Transfer::path().
class PathRecord {
 public:
  void add(const StepPath& step_path, std::uint64_t bytes, unsigned lane);
  [[nodiscard]] Route route() const { return std::max(busiest(initiator_), busiest(owner_)); }
  [[nodiscard]] Path path(const std::string& provider) const;

 private:
  using BytesByRoute = std::array<std::uint64_t, static_cast<std::size_t>(Route::staged) + 1>;
  static Route busiest(const BytesByRoute& bytes);

  BytesByRoute initiator_{};
  BytesByRoute owner_{};
  std::uint32_t lanes_ = 0;
  StepPath first_reasons_;
};

/// One transfer. The fields that change after its start are guarded by its Scheduler's lock.
struct Job {
  using Queue = std::list<std::shared_ptr<Job>>;

  /// Drops the references that keep regions, buffers and the connection alive.
  void release_references() {
    layout = {};
    plan.reset();
    only_remote.reset();
    only_local_buffer.block.reset();
    stream_event.reset();
  }

  [[nodiscard]] std::uint64_t unsliced_bytes() const { return layout.bytes - sliced_bytes; }
  [[nodiscard]] Error timeout_error(Duration allowed) const;

  std::shared_ptr<peer::Session> session;
  bool write = false;
  bool allow_fallback = true;
  base::Time started;
  Duration timeout{};
  /// The job does not begin until the application's stream has reached this event.
  std::unique_ptr<memory::StreamEvent> stream_event;
  std::string notification;
  bool notification_is_due = false;  ///< The peer has yet to accept the notification.

  /// Points into `plan` for a batch, and into the three `only_` fields for a single range.
  Layout layout;
  std::shared_ptr<const Plan> plan;
  Segment only_segment;
  std::shared_ptr<peer::Remote> only_remote;
  LocalBuffer only_local_buffer;

  /// The scheduler's queue that holds this job, or null once the job has ended.
  Queue* queue = nullptr;
  Queue::iterator place_in_queue;
  std::size_t next_segment = 0;
  std::uint64_t next_offset = 0;  ///< The bytes of next_segment that are already sliced.
  std::uint64_t sliced_bytes = 0;
  unsigned steps = 0;
  bool first_lane_only = false;
  std::uint32_t attached_lanes = 1;
  Transport best_transport = Transport::local;
  base::Reason demoted_because;  ///< Why the job restarted on a slower transport.

  std::atomic<bool> aborted = false;
  base::Time aborted_at;
  std::optional<Error> error;
  PathRecord path;
  std::vector<std::unique_ptr<memory::StreamWait>> stream_waits;
  std::optional<std::uint64_t> tag;
  std::atomic<bool> has_tag = false;
  Transfer::Callback callback;
  std::atomic<bool> has_callback = false;
  /// The callback was set before the job ended, so the callback thread runs it.
  bool callback_is_due = false;
  base::Latch ended;
};

}  // namespace yonder::transfer

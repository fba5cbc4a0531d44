#pragma once

#include <list>
#include <memory>
#include <string>
#include <vector>

#include "engine/operation.hpp"
#include "memory/gpu/trace.hpp"
#include "path/step_report.hpp"
#include "path/transfer_state.hpp"
#include "plan/slice.hpp"

namespace yonder::engine {

/// A read, a write or a notification. Once it is queued, its Scheduler's lock guards what changes.
class Job final : public Operation, public path::TransferState {
 public:
  using Queue = std::list<std::shared_ptr<Job>>;

  using Operation::Operation;

  /// Makes it move one range, without a Batch.
  void set_range(std::shared_ptr<control::Remote> remote, std::uint64_t offset, ConstSpan local);
  /// Throws unless its regions are open, grant the access, and hold the range.
  void check_regions() const;
  /// Throws if its notification is longer than the peer takes. Null stands for any peer.
  void check_notification(const control::Terms* terms) const;
  /// Drops the references that keep regions, buffers and the connection alive.
  void release_references() noexcept;
  [[nodiscard]] Error timeout_error(Duration allowed) const override;
  /// Call this after the end.
  [[nodiscard]] Times times() const;

  /// Returns the range that the next step is cut from.
  [[nodiscard]] plan::Range& next_range() { return again.empty() ? rest : again.back(); }

  /// Keeps the batch that the layout points into, or the application's handle of the connection.
  std::shared_ptr<const void> keeper;
  /// It was started before its connection or its region was open, so it has yet to be checked.
  bool is_early = false;
  /// The job does not begin until the application's stream has reached this event.
  std::unique_ptr<memory::StreamEvent> stream_event;
  std::vector<std::unique_ptr<memory::StreamWait>> stream_waits;
  /// This is reset once the peer has accepted it.
  std::optional<std::string> notification;

  /// The scheduler's queue that holds this job, or null once the job has ended.
  Queue* queue = nullptr;
  Queue::iterator place_in_queue;
  plan::Range rest;                ///< What has never been cut.
  std::vector<plan::Range> again;  ///< Slices whose steps have to be posted again.
  std::uint64_t uncut_bytes = 0;   ///< The sum of those two.
  std::uint64_t pieces_cut = 0;
  /// How many steps, or other uses by a lane, have to finish before it can end.
  unsigned steps = 0;
  /// When its first step was cut. One that moves its bytes at once has no step.
  std::optional<base::Time> began;
  base::Time aborted_at;
  base::Time ended;
  memory::gpu::TraceRange trace;
  path::PathRecord path;

 private:
  plan::Run only_run_;
  plan::Segment only_segment_;
  std::shared_ptr<control::Remote> only_remote_;
  path::LocalBuffer only_buffer_;
};

}  // namespace yonder::engine

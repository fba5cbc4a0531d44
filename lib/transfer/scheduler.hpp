#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "peer/traffic.hpp"
#include "transfer/atomic_counters.hpp"
#include "transfer/job.hpp"
#include "transfer/slice.hpp"

namespace yonder::transfer {

class Engine;

/// A slice that a lane has taken. Its job stays alive until the lane reports back.
struct Assignment {
  Job* job = nullptr;
  Slice slice;
  bool bulk = false;
};

/// Tells the scheduler which kinds of step a lane has room for.
struct Credits {
  bool small = false;
  bool bulk = false;
  std::uint64_t bulk_bytes_held = 0;
};

/// Queues the transfers to one peer, hands their slices to the lanes, and ends each transfer
/// exactly once. Thread-safe.
class Scheduler final : public peer::SessionTraffic {
 public:
  static Scheduler& of(const peer::Session& session);

  Scheduler(Engine& engine, peer::Session& session) : engine_(engine), session_(session) {}

  std::unique_ptr<peer::LinkTraffic> add_link(peer::Link& link) override;
  void stop(const Error& why) noexcept override;

  void submit(const std::shared_ptr<Job>& job, std::optional<Duration> timeout);
  /// Ends a job that was never submitted.
  void conclude(Job& job) noexcept;
  /// Makes the job end with this error, once its steps have finished or their connection has
  /// closed.
  void abort(Job& job, const Error& why);
  void set_callback(const std::shared_ptr<Job>& job, Transfer::Callback callback);
  void set_tag(Job& job, std::uint64_t tag);
  /// Keeps `stream_wait`, and so blocks its stream, until the job has ended.
  void add_stream_wait(Job& job, std::unique_ptr<memory::StreamWait> stream_wait);
  [[nodiscard]] Path path_of(const Job& job);
  [[nodiscard]] Counters counters() const { return counters_.read(); }

  // Lanes call the following functions while they hold their worker's lock.
  std::optional<Assignment> take(peer::Link& link, const Slicer& slicer, const Credits& credits);
  /// Records the end of a step. ErrorCode::fallback_refused from the local path restarts the job on
  /// the next Transport.
  void report(const Assignment& assignment, const StepPath& step_path, const peer::Link& link,
              const Error* failure) noexcept;
  /// Begins the jobs whose stream events have been reached.
  peer::Activity poll_stream_events();
  /// Returns the next job whose data has moved and whose notification is to be sent, or null. The
  /// job stays alive until report_notification(), and is returned again if the peer rejected the
  /// notification.
  Job* take_notification();
  void report_notification(Job& job, bool accepted, base::Time now, const Error* failure) noexcept;
  /// Fails the jobs that are overdue, and returns the time of the next deadline.
  base::Time enforce_deadlines(base::Time now);

 private:
  using Ended = Job::Queue;

  Job* pick_bulk(peer::Link& link, const Credits& credits);
  /// Queues the job for slicing, and returns whether it is large enough to use the other lanes.
  bool begin(Job& job, Ended& ended);
  void move(Job& job, Job::Queue& to);
  void fail(Job& job, const Error& why, base::Time now, Ended& ended);
  void retire_if_over(Job& job, Ended& ended);
  void announce(Ended& ended, std::unique_lock<std::mutex>& lock) noexcept;
  void wake_other_lanes();
  /// Runs `attach` under the lock if the job is still running. Otherwise it waits until the job's
  /// end has been announced, and returns false.
  template <typename Attach>
  bool attach_before_end(Job& job, Attach attach);
  [[nodiscard]] base::Time cut_off_time(const Job& job) const;

  Engine& engine_;
  peer::Session& session_;
  AtomicCounters counters_;

  std::mutex mutex_;
  Job::Queue waiting_;   ///< Jobs that wait for a stream event.
  Job::Queue small_;     ///< Small jobs, which go first and only on the first lane.
  Job::Queue bulk_;      ///< Large jobs, which all lanes share.
  Job::Queue draining_;  ///< Jobs that only wait for their last steps.
  /// Jobs whose notification is due. It counts as a step while it is in flight.
  Job::Queue notifying_;
  Job::Queue spare_;  ///< Empty list nodes, kept so that queueing allocates nothing.
  std::atomic<bool> has_waiting_ = false;
  std::atomic<bool> has_queued_ = false;
  std::atomic<bool> has_notifications_ = false;
  std::uint64_t unfinished_bytes_ = 0;
  bool favour_shortest_ = false;
  base::Time next_deadline_ = base::Time::max();
  base::Time last_progress_{};
  base::Time throttled_until_{};
  std::optional<Error> stopped_;
};

}  // namespace yonder::transfer

#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "peer/traffic.hpp"
#include "transfer/job.hpp"
#include "transfer/slice.hpp"
#include "transfer/tally.hpp"

namespace yonder::transfer {

class Engine;

/// A slice that a lane has taken. Its job stays alive until the lane reports back.
struct Assignment {
  Job* job = nullptr;
  Slice slice;
  bool bulk = false;
};

/// How much more a lane will take.
struct Appetite {
  bool small = false;
  bool bulk = false;
  std::uint64_t bulk_bytes_held = 0;
};

/// The transfers to one peer: it queues them, lets the lanes take slices, and ends each one once.
/// Thread-safe.
class Scheduler final : public peer::SessionTraffic {
 public:
  static Scheduler& of(const peer::Session& session);

  Scheduler(Engine& engine, peer::Session& session) : engine_(engine), session_(session) {}

  std::unique_ptr<peer::LinkTraffic> add_link(peer::Link& link) override;
  void stop(const Error& why) noexcept override;

  void submit(const std::shared_ptr<Job>& job, std::optional<Duration> timeout);
  /// Ends a job that was never submitted.
  void conclude(Job& job) noexcept;
  /// The job ends with this error once its steps are over, or have been cut off.
  void abort(Job& job, const Error& why);
  void set_callback(const std::shared_ptr<Job>& job, Transfer::Callback callback);
  void set_tag(Job& job, std::uint64_t tag);
  /// Keeps `hold` until the job has ended.
  void add_hold(Job& job, std::unique_ptr<memory::Hold> hold);
  [[nodiscard]] Path path_of(const Job& job);
  [[nodiscard]] Counters counters() const { return tally_.read(); }

  // For the lanes, under their own lock.
  std::optional<Assignment> take(peer::Link& link, const Cutter& cutter, const Appetite& appetite);
  /// ErrorCode::fallback_refused from the local path starts the job over with the next Carrier.
  void report(const Assignment& assignment, const Way& way, const peer::Link& link,
              const Error* failure) noexcept;
  /// Begins the jobs whose streams have got far enough.
  peer::Activity poll_milestones();
  /// The next job whose data has moved, and whose notice is to be sent. It stays alive until
  /// report_notice(), and comes up again if the notice was not accepted.
  Job* take_notice();
  void report_notice(Job& job, bool accepted, base::Time now, const Error* failure) noexcept;
  /// Returns when the next deadline falls.
  base::Time enforce_deadlines(base::Time now);

 private:
  using Ended = Job::Queue;

  Job* pick_bulk(peer::Link& link, const Appetite& appetite);
  /// Returns whether other lanes should help.
  bool begin(Job& job, Ended& ended);
  void move(Job& job, Job::Queue& to);
  void fail(Job& job, const Error& why, base::Time now, Ended& ended);
  void retire_if_over(Job& job, Ended& ended);
  void announce(Ended& ended, std::unique_lock<std::mutex>& lock) noexcept;
  void wake_other_lanes();
  /// Runs `attach` under the lock. If it is too late for that, waits for the end and returns false.
  template <typename Attach>
  bool attach_before_end(Job& job, Attach attach);
  [[nodiscard]] base::Time cut_off_time(const Job& job) const;

  Engine& engine_;
  peer::Session& session_;
  Tally tally_;

  std::mutex mutex_;
  Job::Queue waiting_;    ///< For their milestones.
  Job::Queue small_;      ///< Go first, on the first lane.
  Job::Queue bulk_;       ///< Shared among the lanes.
  Job::Queue draining_;   ///< Have nothing left to cut.
  Job::Queue notifying_;  ///< Have only their notice left, which counts as a step in flight.
  Job::Queue spare_;      ///< Empty nodes, kept so that queueing allocates nothing.
  std::atomic<bool> has_waiting_ = false;
  std::atomic<bool> has_queued_ = false;
  std::atomic<bool> has_notices_ = false;
  std::uint64_t unfinished_bytes_ = 0;
  bool favour_shortest_ = false;
  base::Time next_deadline_ = base::Time::max();
  base::Time last_progress_{};
  base::Time considerate_until_{};
  std::optional<Error> stopped_;
};

}  // namespace yonder::transfer

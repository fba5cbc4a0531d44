#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/mutex.hpp"
#include "base/reactor.hpp"
#include "engine/job.hpp"
#include "path/table.hpp"

namespace yonder::engine {

using control::LaneMask;

/// A slice that a lane has taken. Its job stays alive until the lane reports back.
struct Assignment {
  Job* job = nullptr;
  path::Choice choice;
  bool bulk = false;
};

/// Queues the transfers to one peer, hands their slices to the lanes, and ends each transfer
/// exactly once. Thread-safe.
class Scheduler final : public Operation::Runner {
 public:
  /// What the scheduler needs of its connection. No lock is held during these calls.
  class Host {
   public:
    virtual ~Host() = default;

    /// Makes each wanted lane look for work, if it is open.
    virtual void wake_lanes(LaneMask wanted) = 0;
    /// Starts to open each wanted lane that nobody has asked for before.
    virtual void open_lanes(LaneMask wanted) = 0;
    /// Has enforce_deadlines() called by that time.
    virtual void check_deadlines_by(base::Time time) = 0;
    /// May change the job's error, which is about to be reported.
    virtual void on_job_ending(Job& job) = 0;
  };

  /// A lane that asks for work. These are called under the scheduler's lock.
  class Taker {
   public:
    virtual ~Taker() = default;

    /// Returns false if the lane has yet to open the region of the job's next range.
    virtual bool can_cut(Job& job) = 0;
    /// Takes a slice off the job's next range.
    virtual path::Choice cut(Job& job, const path::Outlook& outlook) = 0;
  };

  /// Tells the scheduler which kinds of step a lane has room for.
  struct Capacity {
    unsigned lane = 0;
    bool small = false;
    bool bulk = false;
    std::uint64_t bulk_bytes_held = 0;
    std::uint64_t most_bytes = UINT64_MAX;
  };

  enum class Readiness : std::uint8_t {
    ready,
    polled,   ///< It is to be asked again soon.
    blocked,  ///< It is to be asked again after recheck().
    held,     ///< The caller keeps it until resume().
  };

  /// A transfer's default deadline is `timeout`, plus the time for its bytes at a low rate. One
  /// above `wide_job_bytes` uses all its lanes.
  Scheduler(Host& host, const control::LaneMap& lanes, Duration timeout,
            std::uint64_t wide_job_bytes)
      : host_(host), lanes_(lanes), default_timeout_(timeout), wide_job_bytes_(wide_job_bytes) {}

  /// Queues the job, which waits for admit() unless `may_begin`. Returns the number of the lane
  /// that the caller has to advance.
  unsigned submit(const std::shared_ptr<Job>& job, std::optional<Duration> timeout, bool may_begin)
      EXCLUDES(mutex_);
  /// Finds lanes for the queued jobs again, after one has gone down or come back.
  void reroute() noexcept EXCLUDES(mutex_);
  /// Ends a job that is not queued.
  void conclude(Job& job) noexcept EXCLUDES(mutex_);
  /// The job ends once its steps have finished, or their endpoint has closed.
  void abort(Operation& operation, const Error& why) override EXCLUDES(mutex_);
  /// Fails every job that needs more than its running steps, and all later ones. Returns whether a
  /// write has a step running.
  bool stop(const Error& why) noexcept EXCLUDES(mutex_);
  /// Fails the jobs that are overdue, and returns the time of the next deadline.
  base::Time enforce_deadlines(base::Time now) EXCLUDES(mutex_);
  /// Keeps `stream_wait`, and so blocks its stream, until the job has ended.
  void add_stream_wait(Job& job, std::unique_ptr<memory::StreamWait> stream_wait) EXCLUDES(mutex_);
  [[nodiscard]] Path path_of(const Job& job, const std::string& provider) EXCLUDES(mutex_);
  /// Returns how many jobs have yet to end, and their bytes.
  [[nodiscard]] std::pair<std::size_t, std::uint64_t> backlog() EXCLUDES(mutex_) {
    const base::Lock lock(mutex_);
    return {unfinished_jobs_, unfinished_bytes_};
  }

  // Every lane calls these.
  std::optional<Assignment> take(Taker& lane, const Capacity& capacity, base::Time now)
      EXCLUDES(mutex_);
  /// Records the end of a step. After ErrorCode::fallback_refused, its slice takes a later path.
  void report(const Assignment& assignment, const path::StepReport& report, unsigned lane,
              base::Time now, const Error* failure) noexcept EXCLUDES(mutex_);
  /// Takes back a slice whose step was interrupted, so that it is posted again.
  void give_back(const Assignment& assignment, base::Time now) noexcept EXCLUDES(mutex_);

  // Only the first lane calls these.
  /// Asks `readiness`, without the lock, about the jobs that wait to begin. A throw fails the job.
  base::Activity admit(const std::function<Readiness(Job&)>& readiness) EXCLUDES(mutex_);
  [[nodiscard]] bool has_jobs_to_admit() const { return has_unchecked_; }
  void recheck() EXCLUDES(mutex_);
  void resume(Job& job, const Error* failure) EXCLUDES(mutex_);
  /// Returns the next job whose data has moved and whose notification is to be sent, or null. The
  /// job stays alive until report_notification(), and is returned again if the peer rejected the
  /// notification.
  Job* take_notification() EXCLUDES(mutex_);
  void report_notification(Job& job, bool accepted, base::Time now) noexcept EXCLUDES(mutex_);
  /// While the peer's inbox is full, jobs that fail as they wait for it name that as the cause.
  void note_full_inbox(bool is_full) { inbox_is_full_ = is_full; }

 private:
  /// What has to happen once the lock is released.
  struct Aftermath {
    void add(std::shared_ptr<Job> job) {
      first_ended ? more_ended.push_back(std::move(job)) : first_ended.swap(job);
    }

    /// Mostly one job ends at a time, and that allocates nothing.
    std::shared_ptr<Job> first_ended;
    std::vector<std::shared_ptr<Job>> more_ended;
    LaneMask wake = 0;
    LaneMask open = 0;
    base::Time deadline = base::Time::max();
  };

  Job* pick_bulk(Taker& lane, const Capacity& capacity) REQUIRES(mutex_);
  [[nodiscard]] LaneMask eligible(const Job& job) const {
    return job.first_lane_only ? 1 : lanes_.eligible(job.lanes);
  }
  /// Returns the queues of the jobs that have steps to come.
  std::vector<Job::Queue*> waiting_queues() REQUIRES(mutex_);
  /// Queues the job for cutting, and returns the lane that is to begin it.
  unsigned begin(Job& job, Aftermath& after) REQUIRES(mutex_);
  void requeue(const Assignment& assignment, base::Time now, Aftermath& after) REQUIRES(mutex_);
  void move(Job& job, Job::Queue& to) REQUIRES(mutex_);
  void fail(Job& job, const Error& why, base::Time now, Aftermath& after) REQUIRES(mutex_);
  void retire_if_over(Job& job, Aftermath& after) REQUIRES(mutex_);
  void finish(Aftermath& after) noexcept EXCLUDES(mutex_);
  [[nodiscard]] base::Time cut_off_time(const Job& job) const REQUIRES(mutex_);

  Host& host_;
  const control::LaneMap& lanes_;
  const Duration default_timeout_;
  const std::uint64_t wide_job_bytes_;

  base::Mutex mutex_;
  Job::Queue unchecked_ GUARDED_BY(mutex_);  ///< Jobs that admit() has to ask about.
  Job::Queue blocked_ GUARDED_BY(mutex_);
  /// Small jobs go first, each on one lane.
  std::array<Job::Queue, wire::limit::lane_numbers> small_ GUARDED_BY(mutex_);
  Job::Queue bulk_ GUARDED_BY(mutex_);      ///< Large jobs, which their lanes share.
  Job::Queue draining_ GUARDED_BY(mutex_);  ///< Jobs that only wait for their last steps.
  /// Jobs whose notification is due. It counts as a step while it is in flight.
  Job::Queue notifying_ GUARDED_BY(mutex_);
  /// Empty list nodes, kept so that queueing allocates nothing.
  Job::Queue spare_ GUARDED_BY(mutex_);
  /// Until the jobs from before the connection have begun, later ones wait behind them.
  bool keeps_order_ GUARDED_BY(mutex_) = true;
  std::uint64_t unfinished_bytes_ GUARDED_BY(mutex_) = 0;
  std::size_t unfinished_jobs_ GUARDED_BY(mutex_) = 0;
  unsigned last_small_lane_ GUARDED_BY(mutex_) = 0;
  LaneMask throttled_lanes_ GUARDED_BY(mutex_) = 0;
  bool favour_shortest_ GUARDED_BY(mutex_) = false;
  base::Time next_deadline_ GUARDED_BY(mutex_) = base::Time::max();
  base::Time last_progress_ GUARDED_BY(mutex_){};
  base::Time throttled_until_ GUARDED_BY(mutex_){};
  std::optional<Error> stopped_ GUARDED_BY(mutex_);

  // These let a lane skip the lock.
  std::atomic<bool> has_unchecked_ = true;
  std::atomic<bool> has_bulk_ = false;
  std::atomic<LaneMask> lanes_with_small_ = 0;
  std::atomic<bool> has_notifications_ = false;

  std::atomic<bool> inbox_is_full_ = false;
  std::vector<Job*> admitting_;  ///< Only admit() uses this.
};

}  // namespace yonder::engine

#include "transfer/scheduler.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "peer/checks.hpp"
#include "peer/link.hpp"
#include "peer/node.hpp"
#include "peer/session.hpp"
#include "transfer/engine.hpp"
#include "transfer/link_transfers.hpp"

namespace yonder::transfer {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t small_job_bytes = std::uint64_t{256} << 10;
/// The default deadline allows for a rate this low: 10 MB/s.
constexpr Duration slowest_byte = 100ns;
/// Posted operations can only be stopped by closing the connection, which fails its other transfers
/// too. So an aborted job first gives a silent peer one of these two grace periods.
constexpr Duration grace_after_deadline = 500ms;
constexpr Duration grace_after_cancel = 2s;
/// An aborted job waits this long for a peer that keeps finishing other steps.
constexpr Duration longest_drain = 5s;
/// For throttle_time after a small transfer, the first lane cuts large ones into slices of this
/// size, so that the next small transfer does not queue behind much data.
constexpr std::uint64_t throttled_slice_bytes = std::uint64_t{256} << 10;
constexpr Duration throttle_time = 5ms;
constexpr std::size_t jobs_considered = 16;
constexpr std::size_t spare_nodes = 4096;

/// Returns whether the lane has the keys of all the job's regions, and requests any that it lacks.
bool attach(peer::Link& link, Job& job) {
  const std::uint32_t lane_bit = 1U << link.lane();
  if ((job.attached_lanes & lane_bit) != 0) {
    return true;
  }
  std::vector<std::shared_ptr<peer::Remote>> missing;
  bool answered = true;
  for (const auto& remote : job.layout.remotes) {
    const peer::ImportedRegion* imported = link.imports().find(remote->handle);
    if (imported != nullptr) {
      answered &= imported->answered;
    } else if (!remote->revoked && missing.size() < peer::limit::regions_per_message) {
      missing.push_back(remote);
    }
  }
  if (!missing.empty()) {
    link.imports().open(missing, nullptr);
  } else if (answered) {
    job.attached_lanes |= lane_bit;
  }
  return answered && missing.empty();
}

}  // namespace

Scheduler& Scheduler::of(const peer::Session& session) {
  return static_cast<Scheduler&>(session.traffic());  // NOLINT(*-downcast): Engine made it
}

std::unique_ptr<peer::LinkTraffic> Scheduler::add_link(peer::Link& link) {
  return std::make_unique<LinkTransfers>(link, engine_, *this);
}

void Scheduler::submit(const std::shared_ptr<Job>& job, std::optional<Duration> timeout) {
  const std::uint64_t bytes = job->layout.bytes;
  bool wide = false;
  base::Time deadline;
  {
    Ended ended;
    std::unique_lock lock(mutex_);
    if (stopped_) {
      throw Error(*stopped_);
    }
    if (spare_.empty()) {
      spare_.emplace_back();
    }
    unfinished_bytes_ += bytes;
    const Duration allowance = slowest_byte * std::min(unfinished_bytes_, std::uint64_t{1} << 50);
    job->timeout = timeout.value_or(
        base::after(base::after({}, session_.node().settings().timeout), allowance) - base::Time());
    deadline = base::after(job->started, job->timeout);
    next_deadline_ = std::min(next_deadline_, deadline);
    spare_.front() = job;
    job->queue = &spare_;
    job->place_in_queue = spare_.begin();
    if (job->stream_event) {
      move(*job, waiting_);
    } else {
      wide = begin(*job, ended);
    }
    announce(ended, lock);
  }
  if (wide) {
    wake_other_lanes();
  }
  session_.with_link(0, [deadline](peer::Link& link) { link.worker().tick_by(deadline); });
}

bool Scheduler::begin(Job& job, Ended& ended) {
  const std::uint64_t bytes = job.layout.bytes;
  move(job, bytes == 0 ? draining_ : bytes <= small_job_bytes ? small_ : bulk_);
  retire_if_over(job, ended);
  return !job.first_lane_only && bytes > std::min(session_.parameters.slot_size, usual_slice_bytes);
}

peer::Activity Scheduler::poll_stream_events() {
  peer::Activity activity;
  if (!has_waiting_) {
    return activity;
  }
  bool wide = false;
  {
    Ended ended;
    std::unique_lock lock(mutex_);
    // One stream reaches its events in order, but the jobs may wait for different streams.
    for (auto next = waiting_.begin(); next != waiting_.end();) {
      Job& job = **next++;
      try {
        if (job.stream_event->reached()) {
          wide |= begin(job, ended);
          activity.worked = true;
        }
      } catch (...) {
        fail(job, base::current_error(), base::Clock::now(), ended);
      }
    }
    activity.unfinished = !waiting_.empty();
    announce(ended, lock);
  }
  if (wide) {
    wake_other_lanes();
  }
  return activity;
}

void Scheduler::wake_other_lanes() {
  session_.open_lanes();
  session_.activate_other_lanes();
}

void Scheduler::move(Job& job, Job::Queue& to) {
  to.splice(to.end(), *job.queue, job.place_in_queue);
  job.queue = &to;
  const auto update = [](std::atomic<bool>& flag, bool value) {
    if (flag.load(std::memory_order_relaxed) != value) {
      flag = value;
    }
  };
  update(has_waiting_, !waiting_.empty());
  update(has_queued_, !small_.empty() || !bulk_.empty());
  update(has_notifications_, !notifying_.empty());
}

// This alternates between the oldest job, so that none starves, and the shortest job, so that a
// medium one is not stuck behind a huge one.
Job* Scheduler::pick_bulk(peer::Link& link, const Credits& credits) {
  Job* chosen = nullptr;
  std::size_t seen = 0;
  for (auto next = bulk_.begin(); next != bulk_.end() && seen < jobs_considered; ++next, ++seen) {
    Job& job = **next;
    if ((link.lane() == 0 || !job.first_lane_only) &&
        (chosen == nullptr ||
         (favour_shortest_ && job.unsliced_bytes() < chosen->unsliced_bytes())) &&
        attach(link, job)) {
      chosen = &job;
    }
  }
  if (chosen == nullptr) {
    return nullptr;
  }
  // Near the end of the last job, a lane with work in flight leaves the rest to idler lanes.
  const unsigned others = chosen->first_lane_only ? 0 : session_.ready_lanes() - 1;
  if (bulk_.size() == 1 && credits.bulk_bytes_held * others > chosen->unsliced_bytes()) {
    return nullptr;
  }
  favour_shortest_ = !favour_shortest_;
  return chosen;
}

std::optional<Assignment> Scheduler::take(peer::Link& link, const Slicer& slicer,
                                          const Credits& credits) {
  while (has_queued_) {
    std::unique_lock lock(mutex_);
    const bool small = credits.small && link.lane() == 0 && !small_.empty();
    const base::Time now = link.worker().now();
    const bool throttled = link.lane() == 0 && now < throttled_until_;
    Job* job = nullptr;
    if (small) {
      job = small_.front().get();
      throttled_until_ = bulk_.empty() ? base::Time() : now + throttle_time;
    } else if (credits.bulk &&
               (!throttled || credits.bulk_bytes_held < 2 * throttled_slice_bytes)) {
      job = pick_bulk(link, credits);
    }
    if (job == nullptr) {
      break;
    }
    try {
      Assignment assignment{
          job, slicer.next_slice(*job, throttled ? throttled_slice_bytes : UINT64_MAX), !small};
      ++job->steps;
      if (job->unsliced_bytes() == 0) {
        move(*job, draining_);
      }
      return assignment;
    } catch (...) {
      Ended ended;
      fail(*job, base::current_error(), now, ended);
      announce(ended, lock);
    }
  }
  return std::nullopt;
}

void Scheduler::report(const Assignment& assignment, const StepPath& step_path,
                       const peer::Link& link, const Error* failure) noexcept {
  Job& job = *assignment.job;
  Ended ended;
  std::unique_lock lock(mutex_);
  --job.steps;
  last_progress_ = link.worker().now();
  const Transport transport = assignment.slice.transport;
  const bool start_over = failure != nullptr && failure->code() == ErrorCode::fallback_refused &&
                          transport != Transport::wire && job.allow_fallback;
  if (start_over && stopped_) {
    fail(job, *stopped_, last_progress_, ended);
  } else if (start_over && job.best_transport <= transport && !job.error) {
    // The job restarts from its first byte, because moving the same bytes twice does no harm.
    job.best_transport = static_cast<Transport>(static_cast<int>(transport) + 1);
    job.demoted_because = base::reason(failure->what());
    job.next_segment = job.next_offset = job.sliced_bytes = 0;
    job.first_lane_only = false;
    job.path = {};
    move(job, bulk_);
    session_.post_to_link(0, [](peer::Link&) {});
  } else if (failure != nullptr && !start_over) {
    fail(job, *failure, last_progress_, ended);
  } else if (failure == nullptr) {
    job.path.add(step_path, assignment.slice.bytes, link.lane());
  }
  retire_if_over(job, ended);
  if (job.queue == &notifying_ && link.lane() != 0) {
    session_.post_to_link(0, [](peer::Link&) {});
  }
  announce(ended, lock);
}

Job* Scheduler::take_notification() {
  if (has_notifications_) {
    const std::lock_guard lock(mutex_);
    for (const std::shared_ptr<Job>& job : notifying_) {
      if (job->steps == 0) {
        job->steps = 1;
        return job.get();
      }
    }
  }
  return nullptr;
}

void Scheduler::report_notification(Job& job, bool accepted, base::Time now,
                                    const Error* failure) noexcept {
  Ended ended;
  std::unique_lock lock(mutex_);
  job.steps = 0;
  last_progress_ = now;
  if (accepted) {
    // The owner will act on the notification, so it is too late to report a cancellation or
    // time-out.
    job.error.reset();
    job.notification_is_due = false;
    move(job, draining_);
  } else if (failure != nullptr) {
    fail(job, *failure, now, ended);
  }
  retire_if_over(job, ended);
  announce(ended, lock);
}

void Scheduler::fail(Job& job, const Error& why, base::Time now, Ended& ended) {
  if (!job.error) {
    // While this context closes, the peer may hang up before our lanes have stopped. The error
    // should still name the closing context as the cause.
    const bool own_doing = why.code() == ErrorCode::disconnected && session_.node().closing();
    job.error = own_doing ? peer::context_destroyed() : why;
    job.aborted = true;
    job.aborted_at = now;
    move(job, draining_);
    next_deadline_ = std::min(next_deadline_, cut_off_time(job));
  }
  retire_if_over(job, ended);
}

void Scheduler::retire_if_over(Job& job, Ended& ended) {
  if (job.queue != &draining_ || job.steps > 0) {
    return;
  }
  if (job.notification_is_due && !job.error) {
    if (!stopped_) {
      return move(job, notifying_);
    }
    job.error = stopped_;
  }
  unfinished_bytes_ -= job.layout.bytes;
  move(job, ended);
  job.queue = nullptr;
}

void Scheduler::announce(Ended& ended, std::unique_lock<std::mutex>& lock) noexcept {
  while (!ended.empty()) {
    const std::shared_ptr<Job> job = std::move(ended.front());
    if (spare_.size() < spare_nodes) {
      spare_.splice(spare_.begin(), ended, ended.begin());
    } else {
      ended.pop_front();
    }
    // Releasing the job's regions may close the session, which takes this lock.
    lock.unlock();
    conclude(*job);
    if (job->callback_is_due) {
      engine_.callbacks().enqueue(job);
    }
    if (!ended.empty()) {
      lock.lock();
    }
  }
}

void Scheduler::conclude(Job& job) noexcept {
  // The streams are released on return, so that work queued on them sees the transfer as ended.
  const auto stream_waits = std::move(job.stream_waits);
  for (const auto& stream_wait : stream_waits) {
    if (!stream_wait->secure()) {
      job.error = base::error(ErrorCode::timed_out, job.timeout_error(job.timeout).what(),
                              ", and its stream was released; while a stream waits, do not free "
                              "GPU memory, create streams or load kernels");
    }
  }
  if (job.error) {
    counters_.add_failure();
    engine_.counters().add_failure();
  } else {
    const Duration latency = base::Clock::now() - job.started;
    const Route route = job.path.route();
    counters_.add_success(route, job.layout.bytes, latency);
    engine_.counters().add_success(route, job.layout.bytes, latency);
  }
  job.release_references();
  job.ended.set();
  if (job.tag) {
    engine_.inbox().add_ended(*job.tag);
  }
}

void Scheduler::abort(Job& job, const Error& why) {
  Ended ended;
  std::unique_lock lock(mutex_);
  if (job.queue == nullptr) {
    return;
  }
  fail(job, why, base::Clock::now(), ended);
  if (ended.empty()) {
    session_.post_to_link(0, [](peer::Link& link) { link.worker().tick_by({}); });
  }
  announce(ended, lock);
}

void Scheduler::stop(const Error& why) noexcept {
  Ended ended;
  std::unique_lock lock(mutex_);
  stopped_ = why;
  // A job that is fully sliced gets the error from its steps, unless they all succeed.
  for (Job::Queue* queue : {&waiting_, &small_, &bulk_, &notifying_}) {
    while (!queue->empty()) {
      fail(*queue->front(), why, base::Clock::now(), ended);
    }
  }
  announce(ended, lock);
}

base::Time Scheduler::cut_off_time(const Job& job) const {
  const Duration timeout = job.error && job.error->code() == ErrorCode::timed_out
                               ? grace_after_deadline
                               : grace_after_cancel;
  const base::Time silent = std::max(last_progress_, job.started) + timeout;
  const base::Time deadline = base::after(job.started, job.timeout);
  return std::min({silent, job.aborted_at + longest_drain,
                   std::max(deadline, job.aborted_at) + grace_after_deadline});
}

base::Time Scheduler::enforce_deadlines(base::Time now) {
  Ended ended;
  std::unique_lock lock(mutex_);
  if (now < next_deadline_) {
    return next_deadline_;
  }
  next_deadline_ = base::Time::max();
  bool stuck = false;
  for (Job::Queue* queue : {&waiting_, &small_, &bulk_, &notifying_, &draining_}) {
    for (auto next = queue->begin(); next != queue->end();) {
      Job& job = **next++;
      const base::Time deadline = base::after(job.started, job.timeout);
      if (!job.error && now >= deadline) {
        fail(job, job.timeout_error(job.timeout), now, ended);
      }
      if (job.queue != nullptr) {
        const base::Time due = job.error ? cut_off_time(job) : deadline;
        stuck |= now >= due;
        next_deadline_ = std::min(next_deadline_, due);
      }
    }
  }
  const base::Time next = next_deadline_;
  announce(ended, lock);
  if (stuck) {
    base::fail(ErrorCode::disconnected,
               "the peer left a transfer hanging that had timed out or was cancelled, and closing "
               "the connection was the only way to stop it");
  }
  return next;
}

template <typename Attach>
bool Scheduler::attach_before_end(Job& job, Attach attach) {
  {
    const std::lock_guard lock(mutex_);
    if (job.queue != nullptr) {
      attach();
      return true;
    }
  }
  job.ended.sleep_until(base::Time::max());
  return false;
}

void Scheduler::set_callback(const std::shared_ptr<Job>& job, Transfer::Callback callback) {
  if (!job->ended.is_set()) {
    engine_.callbacks().prepare();
  }
  if (!callback || job->has_callback.exchange(true)) {
    base::fail(ErrorCode::invalid_argument, "a transfer takes one callback, which is not empty");
  }
  job->callback = std::move(callback);
  if (!attach_before_end(*job, [&] { job->callback_is_due = true; })) {
    Callbacks::run(*job);
  }
}

void Scheduler::set_tag(Job& job, std::uint64_t tag) {
  if (job.has_tag.exchange(true)) {
    base::fail(ErrorCode::invalid_argument, "a transfer takes one tag");
  }
  if (!attach_before_end(job, [&] { job.tag = tag; })) {
    engine_.inbox().add_ended(tag);
  }
}

void Scheduler::add_stream_wait(Job& job, std::unique_ptr<memory::StreamWait> stream_wait) {
  attach_before_end(job, [&] { job.stream_waits.push_back(std::move(stream_wait)); });
}

Path Scheduler::path_of(const Job& job) {
  const std::lock_guard lock(mutex_);
  return job.path.path(session_.parameters.provider);
}

}  // namespace yonder::transfer

#include "transfer/scheduler.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "peer/checks.hpp"
#include "peer/link.hpp"
#include "peer/node.hpp"
#include "peer/session.hpp"
#include "transfer/engine.hpp"
#include "transfer/lane.hpp"

namespace yonder::transfer {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t small_job_bytes = std::uint64_t{256} << 10;
/// The default deadline allows for a rate this low: 10 MB/s.
constexpr Duration slowest_byte = 100ns;
/// Operations that were posted can only be stopped by closing the connection, which fails its other
/// transfers too. So an aborted job waits this long for a silent peer,
constexpr Duration patience_after_deadline = 500ms;
constexpr Duration patience_after_cancel = 2s;
/// and this long for one that keeps finishing other steps.
constexpr Duration longest_drain = 5s;
/// After a small transfer, the first lane keeps this little of large ones ahead of the next, for
/// this long.
constexpr std::uint64_t considerate_slice_bytes = std::uint64_t{256} << 10;
constexpr Duration considerate_time = 5ms;
constexpr std::size_t jobs_considered = 16;
constexpr std::size_t spare_nodes = 4096;

/// Whether the lane has the keys of all the job's regions. Asks for those that it lacks.
bool attach(peer::Link& link, Job& job) {
  const std::uint32_t lane_bit = 1U << link.lane();
  if ((job.attached_lanes & lane_bit) != 0) {
    return true;
  }
  std::vector<std::shared_ptr<peer::Remote>> missing;
  bool answered = true;
  for (const auto& remote : job.layout.remotes) {
    const peer::Attachment* attachment = link.directory().find(remote->handle);
    if (attachment != nullptr) {
      answered &= attachment->answered;
    } else if (!remote->revoked && missing.size() < peer::limit::regions_per_message) {
      missing.push_back(remote);
    }
  }
  if (!missing.empty()) {
    link.directory().open(missing, nullptr);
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
  return std::make_unique<Lane>(link, engine_, *this);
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
    if (job->milestone) {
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
  return !job.first_lane_only && bytes > std::min(session_.terms.slot_size, usual_slice_bytes);
}

peer::Activity Scheduler::poll_milestones() {
  peer::Activity activity;
  if (!has_waiting_) {
    return activity;
  }
  bool wide = false;
  {
    Ended ended;
    std::unique_lock lock(mutex_);
    // A stream's milestones are reached in order, but there may be many streams.
    for (auto next = waiting_.begin(); next != waiting_.end();) {
      Job& job = **next++;
      try {
        if (job.milestone->reached()) {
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
  session_.poke_other_lanes();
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
  update(has_notices_, !notifying_.empty());
}

// Turns go alternately to the oldest job, so that none starves, and to the shortest, so that a
// middling one is not stuck behind a huge one.
Job* Scheduler::pick_bulk(peer::Link& link, const Appetite& appetite) {
  Job* chosen = nullptr;
  std::size_t seen = 0;
  for (auto next = bulk_.begin(); next != bulk_.end() && seen < jobs_considered; ++next, ++seen) {
    Job& job = **next;
    if ((link.lane() == 0 || !job.first_lane_only) &&
        (chosen == nullptr || (favour_shortest_ && job.uncut_bytes() < chosen->uncut_bytes())) &&
        attach(link, job)) {
      chosen = &job;
    }
  }
  if (chosen == nullptr) {
    return nullptr;
  }
  // Towards the end, a lane that still has work leaves the rest to those that run out first.
  const unsigned others = chosen->first_lane_only ? 0 : session_.ready_lanes() - 1;
  if (bulk_.size() == 1 && appetite.bulk_bytes_held * others > chosen->uncut_bytes()) {
    return nullptr;
  }
  favour_shortest_ = !favour_shortest_;
  return chosen;
}

std::optional<Assignment> Scheduler::take(peer::Link& link, const Cutter& cutter,
                                          const Appetite& appetite) {
  while (has_queued_) {
    std::unique_lock lock(mutex_);
    const bool small = appetite.small && link.lane() == 0 && !small_.empty();
    const base::Time now = link.worker().now();
    const bool considerate = link.lane() == 0 && now < considerate_until_;
    Job* job = nullptr;
    if (small) {
      job = small_.front().get();
      considerate_until_ = bulk_.empty() ? base::Time() : now + considerate_time;
    } else if (appetite.bulk &&
               (!considerate || appetite.bulk_bytes_held < 2 * considerate_slice_bytes)) {
      job = pick_bulk(link, appetite);
    }
    if (job == nullptr) {
      break;
    }
    try {
      Assignment assignment{
          job, cutter.cut(*job, considerate ? considerate_slice_bytes : UINT64_MAX), !small};
      ++job->steps;
      if (job->uncut_bytes() == 0) {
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

void Scheduler::report(const Assignment& assignment, const Way& way, const peer::Link& link,
                       const Error* failure) noexcept {
  Job& job = *assignment.job;
  Ended ended;
  std::unique_lock lock(mutex_);
  --job.steps;
  last_progress_ = link.worker().now();
  const Carrier carrier = assignment.slice.carrier;
  const bool start_over = failure != nullptr && failure->code() == ErrorCode::fallback_refused &&
                          carrier != Carrier::wire && job.allow_fallback;
  if (start_over && stopped_) {
    fail(job, *stopped_, last_progress_, ended);
  } else if (start_over && job.best_carrier <= carrier && !job.error) {
    // Moving the same bytes twice does no harm.
    job.best_carrier = static_cast<Carrier>(static_cast<int>(carrier) + 1);
    job.demoted_because = base::reason(failure->what());
    job.next_segment = job.next_offset = job.bytes_cut = 0;
    job.first_lane_only = false;
    job.path = {};
    move(job, bulk_);
    session_.post_to_link(0, [](peer::Link&) {});
  } else if (failure != nullptr && !start_over) {
    fail(job, *failure, last_progress_, ended);
  } else if (failure == nullptr) {
    job.path.add(way, assignment.slice.bytes, link.lane());
  }
  retire_if_over(job, ended);
  if (job.queue == &notifying_ && link.lane() != 0) {
    session_.post_to_link(0, [](peer::Link&) {});
  }
  announce(ended, lock);
}

Job* Scheduler::take_notice() {
  if (has_notices_) {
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

void Scheduler::report_notice(Job& job, bool accepted, base::Time now,
                              const Error* failure) noexcept {
  Ended ended;
  std::unique_lock lock(mutex_);
  job.steps = 0;
  last_progress_ = now;
  if (accepted) {
    // The owner will act on it, so it is too late for a cancellation or a time-out.
    job.error.reset();
    job.notice_is_due = false;
    move(job, draining_);
  } else if (failure != nullptr) {
    fail(job, *failure, now, ended);
  }
  retire_if_over(job, ended);
  announce(ended, lock);
}

void Scheduler::fail(Job& job, const Error& why, base::Time now, Ended& ended) {
  if (!job.error) {
    // The peer may answer the goodbye before this side's lanes have stopped.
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
  if (job.notice_is_due && !job.error) {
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
    // Letting go of its regions may close the session, which takes this lock.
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
  // They are lifted on return, so that work behind them finds the transfer ended.
  const auto holds = std::move(job.holds);
  for (const auto& hold : holds) {
    if (!hold->secure()) {
      job.error = base::error(ErrorCode::timed_out, job.timeout_error(job.timeout).what(),
                              ", and its stream was released; while a stream waits, do not free "
                              "GPU memory, create streams or load kernels");
    }
  }
  if (job.error) {
    tally_.add_failure();
    engine_.tally().add_failure();
  } else {
    const Duration latency = base::Clock::now() - job.started;
    const Route route = job.path.route();
    tally_.add_success(route, job.layout.bytes, latency);
    engine_.tally().add_success(route, job.layout.bytes, latency);
  }
  job.let_go();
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
  // Jobs with nothing left to cut get the error from their steps, unless those have succeeded.
  for (Job::Queue* queue : {&waiting_, &small_, &bulk_, &notifying_}) {
    while (!queue->empty()) {
      fail(*queue->front(), why, base::Clock::now(), ended);
    }
  }
  announce(ended, lock);
}

base::Time Scheduler::cut_off_time(const Job& job) const {
  const Duration patience = job.error && job.error->code() == ErrorCode::timed_out
                                ? patience_after_deadline
                                : patience_after_cancel;
  const base::Time silent = std::max(last_progress_, job.started) + patience;
  const base::Time deadline = base::after(job.started, job.timeout);
  return std::min({silent, job.aborted_at + longest_drain,
                   std::max(deadline, job.aborted_at) + patience_after_deadline});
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

void Scheduler::add_hold(Job& job, std::unique_ptr<memory::Hold> hold) {
  attach_before_end(job, [&] { job.holds.push_back(std::move(hold)); });
}

Path Scheduler::path_of(const Job& job) {
  const std::lock_guard lock(mutex_);
  return job.path.path(session_.terms.provider);
}

}  // namespace yonder::transfer

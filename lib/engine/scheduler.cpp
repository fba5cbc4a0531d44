#include "engine/scheduler.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace yonder::engine {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t small_job_bytes = std::uint64_t{256} << 10;
/// The default deadline allows for a rate this low: 10 MB/s.
constexpr Duration slowest_byte = 100ns;
/// Posted operations can only be stopped by closing their endpoint, which interrupts other steps
/// too. So an aborted job first gives a silent peer one of these two grace periods.
constexpr Duration grace_after_deadline = 500ms;
constexpr Duration grace_after_cancel = 2s;
/// An aborted job waits this long for a peer that keeps finishing other steps.
constexpr Duration longest_drain = 5s;
/// For throttle_time after a small transfer, its lane cuts large ones into slices of this
/// size, so that the next small transfer does not queue behind much data.
constexpr std::uint64_t throttled_slice_bytes = std::uint64_t{256} << 10;
constexpr Duration throttle_time = 5ms;
/// With fewer transfers under way, waking another NIC's worker would take longer than they do.
constexpr std::size_t spreading_jobs = 8;
constexpr LaneMask all_lanes = ~LaneMask{0};
constexpr std::size_t jobs_considered = 16;
constexpr std::size_t spare_nodes = 4096;

Error with_full_inbox(const Error& why) {
  return base::error(why.code(), why.what(),
                     "; the peer's queue of notifications is full, so it must receive them or "
                     "raise notification_limit");
}

}  // namespace

unsigned Scheduler::submit(const std::shared_ptr<Job>& job, std::optional<Duration> timeout,
                           bool may_begin) {
  Aftermath after;
  unsigned lane = 0;
  {
    const base::Lock lock(mutex_);
    if (stopped_) {
      throw Error(*stopped_);
    }
    if (spare_.empty()) {
      spare_.emplace_back();
    }
    job->uncut_bytes = job->rest.bytes = job->layout.bytes;
    ++unfinished_jobs_;
    unfinished_bytes_ += job->layout.bytes;
    const Duration allowance = slowest_byte * std::min(unfinished_bytes_, std::uint64_t{1} << 50);
    job->timeout =
        timeout.value_or(base::after(base::after({}, default_timeout_), allowance) - base::Time());
    after.deadline = base::after(job->started, job->timeout);
    next_deadline_ = std::min(next_deadline_, after.deadline);
    spare_.front() = job;
    job->queue = &spare_;
    job->place_in_queue = spare_.begin();
    if (may_begin && !keeps_order_) {
      lane = begin(*job, after);
    } else {
      move(*job, unchecked_);
    }
  }
  after.wake &= ~control::lane_bit(lane);
  finish(after);
  return lane;
}

unsigned Scheduler::begin(Job& job, Aftermath& after) {
  const std::uint64_t bytes = job.layout.bytes;
  if (bytes == 0) {
    move(job, draining_);
    retire_if_over(job, after);
    return 0;
  }
  const LaneMask lanes = eligible(job);
  const LaneMask ready =
      (lanes & lanes_.open()) != 0 && lanes_.has_several_nics() ? lanes & lanes_.open() : lanes;
  const bool spreads = lanes_.has_several_nics() && unfinished_jobs_ >= spreading_jobs;
  unsigned lane = control::lowest_lane(ready);
  if (spreads) {
    const LaneMask later = ready >> last_small_lane_ >> 1U << last_small_lane_ << 1U;
    lane = last_small_lane_ = later != 0 ? control::lowest_lane(later) : lane;
  }
  const LaneMask used = bytes > wide_job_bytes_ ? lanes : control::lane_bit(lane);
  after.open |= spreads ? lanes : used;
  after.wake |= used;
  move(job, bytes <= small_job_bytes ? small_.at(lane) : bulk_);
  return lane;
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
void Scheduler::reroute() noexcept {
  Aftermath after;
  {
    const base::Lock lock(mutex_);
    std::vector<Job*> jobs;
    for (Job::Queue* queue : waiting_queues()) {
      if (queue != &unchecked_ && queue != &blocked_ && queue != &notifying_) {
        std::ranges::transform(*queue, std::back_inserter(jobs),
                               [](const auto& job) { return job.get(); });
      }
    }
    for (Job* job : jobs) {
      begin(*job, after);
    }
  }
  finish(after);
}

std::vector<Job::Queue*> Scheduler::waiting_queues() {
  std::vector<Job::Queue*> queues{&unchecked_, &blocked_};
  for (LaneMask lanes = lanes_with_small_; lanes != 0; lanes &= lanes - 1) {
    queues.push_back(&small_.at(control::lowest_lane(lanes)));
  }
  queues.insert(queues.end(), {&bulk_, &notifying_});
  return queues;
}

base::Activity Scheduler::admit(const std::function<Readiness(Job&)>& readiness) {
  base::Activity activity;
  {
    const base::Lock lock(mutex_);
    for (const std::shared_ptr<Job>& job : unchecked_) {
      admitting_.push_back(job.get());
      ++job->steps;
    }
    // Jobs that wait for a stream are in no order anyway.
    keeps_order_ &= !std::ranges::all_of(
        unchecked_, [](const auto& job) { return job->stream_event != nullptr; });
    has_unchecked_ = !unchecked_.empty() || keeps_order_;
  }
  for (Job* job : admitting_) {
    Aftermath after;
    std::optional<Error> failure;
    Readiness verdict = Readiness::ready;
    try {
      verdict = readiness(*job);
    } catch (...) {
      failure = base::current_error();
    }
    {
      const base::Lock lock(mutex_);
      job->steps -= verdict == Readiness::held ? 0 : 1;
      if (failure) {
        fail(*job, *failure, base::Clock::now(), after);
      } else if (job->error) {
        retire_if_over(*job, after);
      } else if (verdict == Readiness::ready) {
        begin(*job, after);
        activity.worked = true;
      } else if (verdict != Readiness::polled) {
        move(*job, blocked_);
      }
    }
    after.wake &= ~LaneMask{1};
    finish(after);
  }
  admitting_.clear();
  activity.unfinished = has_unchecked_;
  return activity;
}

void Scheduler::recheck() {
  const base::Lock lock(mutex_);
  for (auto next = blocked_.begin(); next != blocked_.end();) {
    if (Job& job = **next++; job.steps == 0) {
      move(job, unchecked_);
    }
  }
}

void Scheduler::resume(Job& job, const Error* failure) {
  Aftermath after;
  {
    const base::Lock lock(mutex_);
    --job.steps;
    if (failure != nullptr) {
      fail(job, *failure, base::Clock::now(), after);
    } else {
      job.error ? retire_if_over(job, after) : move(job, unchecked_);
    }
  }
  finish(after);
}

void Scheduler::move(Job& job, Job::Queue& to) {
  Job::Queue& from = *std::exchange(job.queue, &to);
  to.splice(to.end(), from, job.place_in_queue);
  for (const Job::Queue* queue : {&from, &to}) {
    if (!std::less()(queue, &small_.front()) && !std::less()(&small_.back(), queue)) {
      const LaneMask lane = control::lane_bit(static_cast<unsigned>(queue - small_.data()));
      const LaneMask others = lanes_with_small_.load(std::memory_order_relaxed) & ~lane;
      lanes_with_small_ = queue->empty() ? others : others | lane;
    }
  }
  const auto update = [](std::atomic<bool>& flag, bool value) {
    if (flag.load(std::memory_order_relaxed) != value) {
      flag = value;
    }
  };
  update(has_unchecked_, !unchecked_.empty() || keeps_order_);
  update(has_bulk_, !bulk_.empty());
  update(has_notifications_, !notifying_.empty());
}

// This alternates between the oldest job, so that none starves, and the shortest job, so that a
// medium one is not stuck behind a huge one.
Job* Scheduler::pick_bulk(Taker& lane, const Capacity& capacity) {
  Job* chosen = nullptr;
  std::size_t seen = 0;
  for (auto next = bulk_.begin(); next != bulk_.end() && seen < jobs_considered; ++next) {
    Job& job = **next;
    if ((eligible(job) & control::lane_bit(capacity.lane)) == 0) {
      continue;
    }
    ++seen;
    if ((chosen == nullptr || (favour_shortest_ && job.uncut_bytes < chosen->uncut_bytes)) &&
        lane.can_cut(job)) {
      chosen = &job;
    }
  }
  if (chosen == nullptr) {
    return nullptr;
  }
  // Near the end of the last job, a lane with work in flight leaves the rest to idler lanes.
  const auto others = static_cast<unsigned>(
      std::popcount(eligible(*chosen) & lanes_.open() & ~control::lane_bit(capacity.lane)));
  if (bulk_.size() == 1 && capacity.bulk_bytes_held * others > chosen->uncut_bytes) {
    return nullptr;
  }
  favour_shortest_ = !favour_shortest_;
  return chosen;
}

std::optional<Assignment> Scheduler::take(Taker& lane, const Capacity& capacity, base::Time now) {
  const LaneMask own = control::lane_bit(capacity.lane);
  while (has_bulk_ || (lanes_with_small_ & own) != 0) {
    Aftermath after;
    {
      const base::Lock lock(mutex_);
      const Job::Queue& queue = small_.at(capacity.lane);
      const bool small = capacity.small && !queue.empty() && lane.can_cut(*queue.front());
      throttled_lanes_ = now < throttled_until_ ? throttled_lanes_ : 0;
      const bool throttled = (throttled_lanes_ & own) != 0;
      Job* job = nullptr;
      if (small) {
        job = queue.front().get();
        throttled_lanes_ |= own;
        throttled_until_ = bulk_.empty() ? base::Time() : now + throttle_time;
      } else if (capacity.bulk &&
                 (!throttled || capacity.bulk_bytes_held < 2 * throttled_slice_bytes)) {
        job = pick_bulk(lane, capacity);
      }
      if (job == nullptr) {
        break;
      }
      try {
        const std::uint64_t most =
            std::min(capacity.most_bytes, throttled ? throttled_slice_bytes : UINT64_MAX);
        Assignment assignment{job, lane.cut(*job, {job->uncut_bytes, job->pieces_cut, most}),
                              !small};
        ++job->steps;
        job->began = job->began.value_or(now);
        job->uncut_bytes -= assignment.choice.slice.bytes;
        job->pieces_cut += assignment.choice.slice.pieces;
        if (!job->again.empty() && job->again.back().bytes == 0) {
          job->again.pop_back();
        }
        if (job->uncut_bytes == 0) {
          move(*job, draining_);
        }
        return assignment;
      } catch (...) {
        fail(*job, base::current_error(), now, after);
      }
    }
    finish(after);
  }
  return std::nullopt;
}

void Scheduler::requeue(const Assignment& assignment, base::Time now, Aftermath& after) {
  Job& job = *assignment.job;
  if (stopped_) {
    return fail(job, *stopped_, now, after);
  }
  if (job.error) {
    return retire_if_over(job, after);
  }
  job.again.push_back(static_cast<const plan::Range&>(assignment.choice.slice));
  job.uncut_bytes += assignment.choice.slice.bytes;
  if (job.queue == &draining_) {
    begin(job, after);
  }
  after.wake = all_lanes;
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
void Scheduler::report(const Assignment& assignment, const path::StepReport& report, unsigned lane,
                       base::Time now, const Error* failure) noexcept {
  Job& job = *assignment.job;
  Aftermath after;
  {
    const base::Lock lock(mutex_);
    --job.steps;
    last_progress_ = now;
    if (failure == nullptr) {
      job.path.add(report, assignment.choice.slice.bytes, lane);
      retire_if_over(job, after);
    } else if (failure->code() == ErrorCode::fallback_refused && job.allow_fallback) {
      job.refused_paths |= 1U << assignment.choice.row;
      job.refused_because = base::reason(failure->what());
      job.first_lane_only = false;
      requeue(assignment, now, after);
    } else {
      fail(job, *failure, now, after);
    }
  }
  after.wake &= ~control::lane_bit(lane);
  finish(after);
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
void Scheduler::give_back(const Assignment& assignment, base::Time now) noexcept {
  Aftermath after;
  {
    const base::Lock lock(mutex_);
    --assignment.job->steps;
    requeue(assignment, now, after);
  }
  finish(after);
}

Job* Scheduler::take_notification() {
  if (has_notifications_) {
    const base::Lock lock(mutex_);
    for (const std::shared_ptr<Job>& job : notifying_) {
      if (job->steps == 0) {
        job->steps = 1;
        return job.get();
      }
    }
  }
  return nullptr;
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
void Scheduler::report_notification(Job& job, bool accepted, base::Time now) noexcept {
  Aftermath after;
  {
    const base::Lock lock(mutex_);
    job.steps = 0;
    last_progress_ = now;
    if (accepted) {
      // The owner will act on the notification, so it is too late to report a cancellation or
      // time-out.
      job.error.reset();
      job.notification.reset();
      move(job, draining_);
    }
    retire_if_over(job, after);
  }
  finish(after);
}

void Scheduler::fail(Job& job, const Error& why, base::Time now, Aftermath& after) {
  if (!job.error) {
    job.error = job.queue == &notifying_ && inbox_is_full_ ? with_full_inbox(why) : why;
    job.aborted = true;
    job.aborted_at = now;
    move(job, draining_);
    if (job.steps > 0) {
      after.wake = all_lanes;
      after.deadline = std::min(after.deadline, cut_off_time(job));
      next_deadline_ = std::min(next_deadline_, after.deadline);
    }
  }
  retire_if_over(job, after);
}

void Scheduler::retire_if_over(Job& job, Aftermath& after) {
  if (job.queue != &draining_ || job.steps > 0) {
    return;
  }
  if (job.notification && !job.error) {
    if (!stopped_) {
      after.wake |= 1;
      return move(job, notifying_);
    }
    job.error = stopped_;
  }
  --unfinished_jobs_;
  unfinished_bytes_ -= job.layout.bytes;
  // The node goes back to the spares now, so that ending the job needs no second lock.
  move(job, spare_);
  job.queue = nullptr;
  after.add(std::move(spare_.back()));
  if (spare_.size() > spare_nodes) {
    spare_.pop_back();
  }
}

// Releasing a job's regions may close the session, which takes the lock.
// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
void Scheduler::finish(Aftermath& after) noexcept {
  if (after.deadline != base::Time::max()) {
    host_.check_deadlines_by(after.deadline);
  }
  if ((after.open & ~lanes_.open()) != 0) {
    host_.open_lanes(after.open);
  }
  if (after.wake != 0) {
    host_.wake_lanes(after.wake);
  }
  if (after.first_ended) {
    conclude(*after.first_ended);
  }
  for (const std::shared_ptr<Job>& job : after.more_ended) {
    conclude(*job);
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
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
  host_.on_job_ending(job);
  job.release_references();
  job.end();
}

void Scheduler::abort(Operation& operation, const Error& why) {
  auto& job = static_cast<Job&>(operation);  // NOLINT(*-downcast): only jobs name this runner
  Aftermath after;
  {
    const base::Lock lock(mutex_);
    if (job.queue != nullptr) {
      fail(job, why, base::Clock::now(), after);
    }
  }
  finish(after);
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
bool Scheduler::stop(const Error& why) noexcept {
  Aftermath after;
  bool is_writing = false;
  {
    const base::Lock lock(mutex_);
    stopped_ = why;
    // A job that is fully cut gets the error from its steps, unless they all succeed.
    for (Job::Queue* queue : waiting_queues()) {
      while (!queue->empty()) {
        fail(*queue->front(), why, base::Clock::now(), after);
      }
    }
    is_writing = std::ranges::any_of(
        draining_, [](const auto& job) { return job->write && job->layout.bytes > 0; });
  }
  finish(after);
  return is_writing;
}

base::Time Scheduler::cut_off_time(const Job& job) const {
  const Duration timeout =
      job.error->code() == ErrorCode::timed_out ? grace_after_deadline : grace_after_cancel;
  const base::Time silent = std::max(last_progress_, job.started) + timeout;
  const base::Time deadline = base::after(job.started, job.timeout);
  return std::min({silent, job.aborted_at + longest_drain,
                   std::max(deadline, job.aborted_at) + grace_after_deadline});
}

base::Time Scheduler::enforce_deadlines(base::Time now) {
  Aftermath after;
  base::Time next_check;
  {
    const base::Lock lock(mutex_);
    if (now < next_deadline_) {
      return next_deadline_;
    }
    next_deadline_ = base::Time::max();
    std::vector<Job::Queue*> queues = waiting_queues();
    queues.push_back(&draining_);
    for (Job::Queue* queue : queues) {
      for (auto next = queue->begin(); next != queue->end();) {
        Job& job = **next++;
        const base::Time deadline = base::after(job.started, job.timeout);
        if (!job.error && now >= deadline) {
          fail(job, job.timeout_error(job.timeout), now, after);
        }
        if (job.queue == nullptr || job.overdue) {
          continue;
        }
        if (const base::Time due = job.error ? cut_off_time(job) : deadline; now < due) {
          next_deadline_ = std::min(next_deadline_, due);
        } else {
          job.overdue = true;
          after.wake = all_lanes;
        }
      }
    }
    next_check = next_deadline_;
  }
  after.deadline = base::Time::max();
  finish(after);
  return next_check;
}

void Scheduler::add_stream_wait(Job& job, std::unique_ptr<memory::StreamWait> stream_wait) {
  {
    const base::Lock lock(mutex_);
    if (job.queue != nullptr) {
      job.stream_waits.push_back(std::move(stream_wait));
      return;
    }
  }
  job.wait_until(base::Time::max());
}

Path Scheduler::path_of(const Job& job, const std::string& provider) {
  const base::Lock lock(mutex_);
  return job.path.path(provider);
}

}  // namespace yonder::engine

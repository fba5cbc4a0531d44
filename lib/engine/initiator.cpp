#include "engine/initiator.hpp"

#include <algorithm>

namespace yonder::engine {
namespace {

/// Limits the bytes that one advance() starts, and so how long CPU copies hold the worker.
constexpr std::uint64_t bytes_per_round = std::uint64_t{1} << 20;
/// On a slow link the steps shrink, so that those in flight finish soon after a cancellation.
constexpr Duration slow_step = std::chrono::milliseconds(100);
constexpr std::uint64_t least_step_bytes = std::uint64_t{32} << 10;
constexpr std::uint64_t most_step_bytes = std::uint64_t{2} << 20;
/// Merged steps are posted again if their lane fails, so they are settled at this size at the
/// latest.
constexpr std::uint64_t most_merged_bytes = std::uint64_t{1} << 30;

/// Returns how many bytes of large transfers a lane keeps in flight. This keeps the wire busy, and
/// more would only delay small transfers and cancellations.
std::uint64_t window_for(const path::Link& link) {
  return std::min(link.terms.slot_size, path::usual_slice_bytes) * (link.provider.is_rdma ? 8 : 4);
}

}  // namespace

Initiator::Initiator(path::Link& link, Worker& worker, Scheduler& scheduler)
    : link_(link),
      worker_(worker),
      scheduler_(scheduler),
      window_bytes_(window_for(link)),
      step_bytes_(most_step_bytes) {}

// A lane asks for the regions that come next, one message at a time, so a batch over very many
// regions costs each lane time in proportion to their number.
bool Initiator::can_cut(Job& job) {
  const auto runs = job.layout.runs.subspan(job.next_range().run);
  const auto is_missing = [&](const control::Remote& remote) {
    return !link_.imports.is_usable(remote) && !remote.revoked;
  };
  if (!is_missing(*job.remotes[runs.front().remote])) {
    return true;
  }
  if (link_.imports.is_fetching_keys()) {
    return false;
  }
  std::vector<std::shared_ptr<control::Remote>> missing;
  for (const plan::Run& run : runs.first(std::min(runs.size(), wire::limit::regions_per_message))) {
    if (is_missing(*job.remotes[run.remote])) {
      missing.push_back(job.remotes[run.remote]);
    }
  }
  std::ranges::sort(missing);
  missing.erase(std::unique(missing.begin(), missing.end()), missing.end());
  link_.imports.fetch_keys(missing);
  return false;
}

path::Choice Initiator::cut(Job& job, const path::Outlook& outlook) {
  return path::choose(link_, job, job.next_range(), outlook);
}

Scheduler::Capacity Initiator::capacity() const {
  constexpr std::size_t half = wire::limit::steps / 2;
  // At least two steps stay in flight, or the GPU would be idle after each large copy.
  const bool window_open =
      bulk_bytes_ < std::min(window_bytes_, 4 * step_bytes_) || bulk_steps_ < 2;
  return {.lane = link_.index,
          .small = running_.size() - bulk_steps_ < half,
          .bulk = bulk_steps_ < half && window_open && !lacks_slot_ &&
                  slots_claimed_ < link_.pool.lane_share(),
          .bulk_bytes_held = bulk_bytes_,
          .most_bytes = step_bytes_};
}

base::Activity Initiator::advance() {
  base::Activity activity;
  lacks_slot_ = stuck_ = false;
  slots_claimed_ = 0;
  std::erase_if(running_, [&](Entry* entry) { return advance(*entry, activity); });

  std::uint64_t bytes = 0;
  while (auto assignment = scheduler_.take(*this, capacity(), link_.now())) {
    bytes += assignment->choice.slice.bytes;
    Entry& entry = start(std::move(*assignment));
    if (!advance(entry, activity)) {
      running_.push_back(&entry);
    }
    if (bytes >= bytes_per_round) {
      activity.unfinished = true;
      break;
    }
  }
  if (collectors_ > 0) {
    for (Entry* entry : running_) {
      if (entry->collects && !expects_more(*entry)) {
        entry->collects = false;
        --collectors_;
        activity.unfinished = true;
      }
    }
  }
  return activity;
}

Initiator::Entry& Initiator::start(Assignment assignment) {
  if (idle_.empty()) {
    idle_.push_back(&entries_.emplace_back(link_, static_cast<std::uint32_t>(entries_.size())));
    idle_.reserve(wire::limit::steps);
    running_.reserve(wire::limit::steps);
  }
  Entry& entry = *idle_.back();
  idle_.pop_back();
  if (assignment.bulk) {
    ++bulk_steps_;
    bulk_bytes_ += assignment.choice.slice.bytes;
    worker_.add_bulk(1);
    entry.is_in_window = true;
  }
  entry.assignment = std::move(assignment);
  entry.started = link_.now();
  entry.step.start(*entry.assignment.job, entry.assignment.choice);
  return entry;
}

bool Initiator::advance(Entry& entry, base::Activity& activity) {
  path::Step& step = entry.step;
  if (entry.collects) {
    return false;
  }
  const path::State state = path::advance(step, activity.worked);
  if (state == path::State::over || state == path::State::merging) {
    has_progressed_ |= !step.failure;
    if (entry.is_in_window) {
      adapt_step_size(link_.now() - entry.started);
    }
    if (state == path::State::merging) {
      return merge(entry);
    }
    report(entry);
    recycle(entry);
    return true;
  }
  if (step.transfer != nullptr && step.transfer->aborted && step.awaits_peer()) {
    if (step.awaiting_lease && state == path::State::waiting && !step.is_offloaded()) {
      // The lease will only be given back, so the transfer need not wait for it.
      report(entry);
    } else {
      stuck_ |= step.transfer->overdue;
    }
  }
  activity.unfinished |= state == path::State::polling;
  lacks_slot_ |= step.claim().is_made() && step.slot == nullptr;
  slots_claimed_ += step.claim().is_made() ? 1 : 0;
  return false;
}

// This can run while erase_if() rearranges the list of running steps, so it looks at all entries.
bool Initiator::merge(Entry& entry) {
  leave_window(entry);
  const path::Step& step = entry.step;
  const auto collector = std::ranges::find_if(entries_, [&](const Entry& other) {
    return other.collects && other.assignment.job == entry.assignment.job &&
           other.step.device() == step.device() &&
           other.step.remote().descriptor().memory == step.remote().descriptor().memory;
  });
  if (collector == entries_.end()) {
    entry.collects = true;
    ++collectors_;
    return false;
  }
  collector->merged.push_back(entry.assignment);
  collector->merged_bytes += step.size;
  if (step.report.connection_reason) {
    collector->step.report.connection_reason = step.report.connection_reason;
  }
  recycle(entry);
  return true;
}

bool Initiator::expects_more(const Entry& collector) const {
  const Job* job = collector.assignment.job;
  return !job->aborted && !link_.imports.revoked_since() &&
         collector.merged_bytes < most_merged_bytes &&
         std::ranges::any_of(running_, [&](const Entry* other) {
           return other->assignment.job == job && !other->collects && other->merged.empty() &&
                  (other->is_in_window || !other->assignment.bulk);
         });
}

void Initiator::leave_window(Entry& entry) {
  if (std::exchange(entry.is_in_window, false)) {
    bulk_bytes_ -= entry.assignment.choice.slice.bytes;
  }
}

void Initiator::adapt_step_size(Duration step_time) {
  if (step_time > slow_step) {
    step_bytes_ = std::max(step_bytes_ / 2, least_step_bytes);
  } else if (step_time < slow_step / 4) {
    step_bytes_ = std::min(step_bytes_ * 2, most_step_bytes);
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
void Initiator::report(Entry& entry) noexcept {
  path::Step& step = entry.step;
  const std::optional<Error> failure = std::move(step.failure);
  step.leave_transfer();
  if (entry.assignment.job != nullptr) {
    entry.assignment.choice.row = step.row;
    const auto report_one = [&](const Assignment& assignment) {
      scheduler_.report(assignment, step.report, link_.index, link_.now(),
                        failure ? &*failure : nullptr);
    };
    std::ranges::for_each(entry.merged, report_one);
    report_one(entry.assignment);
    entry.assignment.job = nullptr;
  }
}

void Initiator::recycle(Entry& entry) noexcept {
  if (entry.assignment.bulk) {
    --bulk_steps_;
    worker_.add_bulk(-1);
  }
  leave_window(entry);
  collectors_ -= std::exchange(entry.collects, false) ? 1 : 0;
  entry.merged.clear();
  entry.merged_bytes = 0;
  entry.step.finish();
  idle_.push_back(&entry);
}

void Initiator::on_answer(wire::Type type, base::Reader& in) {
  const auto id = base::Reader(in.rest()).get<std::uint32_t>();
  in.require(id < entries_.size(), "it answers an unknown step");
  entries_[id].step.on_answer(type, in);
}

bool Initiator::touches_revoked() const {
  const auto touches = [](const Assignment& assignment) {
    return assignment.job != nullptr &&
           path::touches_revoked(*assignment.job, assignment.choice.slice);
  };
  return holds_writes() || std::ranges::any_of(running_, [&](const Entry* entry) {
           return touches(entry->assignment) || std::ranges::any_of(entry->merged, touches);
         });
}

bool Initiator::is_writing() const {
  return holds_writes() || std::ranges::any_of(running_, [](const Entry* entry) {
           return entry->step.write && entry->assignment.job != nullptr;
         });
}

bool Initiator::finish_copies() {
  return std::ranges::all_of(running_, [](Entry* entry) {
    return !entry->step.is_offloaded() && entry->step.poll_copy();
  });
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
void Initiator::interrupt() noexcept {
  for (Entry* entry : running_) {
    std::vector<Assignment> assignments = std::move(entry->merged);
    assignments.push_back(entry->assignment);
    recycle(*entry);
    for (const Assignment& assignment : assignments) {
      if (assignment.job != nullptr && assignment.job->write) {
        held_writes_.push_back(assignment);
      } else if (assignment.job != nullptr) {
        scheduler_.give_back(assignment, link_.now());
      }
    }
  }
  running_.clear();
  stuck_ = false;
  // The link may be too slow for the steps that it had, so they start small again.
  step_bytes_ = least_step_bytes;
}

void Initiator::release_writes(bool all) noexcept {
  std::erase_if(held_writes_, [&](const Assignment& assignment) {
    const bool released = all || assignment.job->aborted;
    if (released) {
      scheduler_.give_back(assignment, link_.now());
    }
    return released;
  });
}

}  // namespace yonder::engine

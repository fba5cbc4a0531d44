#include "transfer/initiator.hpp"

#include "peer/session.hpp"

namespace yonder::transfer {
namespace {

/// Limits the bytes that one advance() starts, and so how long CPU copies hold the worker's lock.
constexpr std::uint64_t bytes_per_round = std::uint64_t{1} << 20;

/// Returns how many bytes of large transfers a link keeps in flight. This keeps the wire busy, and
/// more would only delay small transfers and cancellations.
std::uint64_t window_for(const peer::Link& link) {
  return std::min(link.session().parameters.slot_size, usual_slice_bytes) *
         (fabric::runs_on_nic(link.provider().name) ? 8 : 4);
}

}  // namespace

Initiator::Initiator(peer::Link& link, StagingArea& staging, Scheduler& scheduler)
    : link_(link),
      staging_(staging),
      scheduler_(scheduler),
      slicer_(link),
      window_bytes_(window_for(link)) {}

Credits Initiator::credits() const {
  // At least two steps stay in flight, or the GPU would be idle after each large copy.
  const bool window_open = bulk_bytes_ < window_bytes_ || bulk_steps_ < 2;
  return {.small = running_.size() - bulk_steps_ < max_steps / 2,
          .bulk = bulk_steps_ < max_steps / 2 && window_open && !lacks_slot_ &&
                  slots_held_ < staging_.slots.fair_share(),
          .bulk_bytes_held = bulk_bytes_};
}

peer::Activity Initiator::advance() {
  peer::Activity activity;
  const bool lacked_slot = std::exchange(lacks_slot_, false);
  slots_held_ = 0;
  std::erase_if(running_, [&](Step* step) { return advance(*step, activity); });

  std::uint64_t bytes = 0;
  while (std::optional<Assignment> assignment = scheduler_.take(link_, slicer_, credits())) {
    bytes += assignment->slice.bytes;
    Step& step = start(std::move(*assignment));
    if (!advance(step, activity)) {
      running_.push_back(&step);
    }
    if (bytes >= bytes_per_round) {
      activity.unfinished = true;
      break;
    }
  }
  if (lacked_slot && !lacks_slot_) {
    staging_.slots.withdraw(&link_);
  }
  return activity;
}

Step& Initiator::start(Assignment assignment) {
  if (idle_.empty()) {
    idle_.push_back(&steps_.emplace_back(link_, staging_, mappings_,
                                         static_cast<std::uint32_t>(steps_.size())));
    idle_.reserve(max_steps);
    running_.reserve(max_steps);
  }
  Step& step = *idle_.back();
  idle_.pop_back();
  if (assignment.bulk) {
    ++bulk_steps_;
    bulk_bytes_ += assignment.slice.bytes;
    link_.worker().add_bulk(1);
  }
  step.start(std::move(assignment), started_++);
  return step;
}

bool Initiator::advance(Step& step, peer::Activity& activity) {
  const Step::State state = step.advance(activity.worked);
  if (state == Step::State::over) {
    finish(step, nullptr);
    return true;
  }
  activity.unfinished |= state != Step::State::waiting;
  lacks_slot_ |= state == Step::State::lacking_slot;
  slots_held_ += step.holds_slot() ? 1 : 0;
  return false;
}

void Initiator::finish(Step& step, const Error* interruption) noexcept {
  if (step.assignment().bulk) {
    --bulk_steps_;
    bulk_bytes_ -= step.assignment().slice.bytes;
    link_.worker().add_bulk(-1);
  }
  step.finish(scheduler_, interruption);
  idle_.push_back(&step);
}

void Initiator::on_answer(peer::Message type, base::Reader& in) {
  const auto id = in.get<std::uint32_t>();
  in.require(id < steps_.size(), "it answers an unknown step");
  steps_[id].on_answer(type, in);
}

void Initiator::stop(const Error& why) noexcept {
  for (Step* step : running_) {
    finish(*step, &why);
  }
  running_.clear();
  staging_.slots.withdraw(&link_);
}

}  // namespace yonder::transfer

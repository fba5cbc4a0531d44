#include "engine/dispatcher.hpp"

#include "base/region_checks.hpp"

namespace yonder::engine {

Dispatcher::Dispatcher(std::shared_ptr<Resources> resources, std::string name, bool dialer)
    : Session(resources->node, std::move(name), dialer),
      resources_(std::move(resources)),
      scheduler_(*this, node().settings().timeout,
                 std::min(node().settings().slot_size, path::usual_slice_bytes)) {}

void Dispatcher::submit(const std::shared_ptr<Call>& call) {
  node().require_own_process();
  if (call->timeout == Duration::zero()) {
    call->timeout = node().settings().timeout;
  }
  calls_.submit(call);
  check_deadlines_by(base::after(call->started, call->timeout));
  advance_first_lane();
}

void Dispatcher::advance_first_lane() {
  if (const auto lane = has_lane(0) ? lanes_[0].task.lock() : nullptr) {
    lanes_[0].worker->advance_now(*lane);
  }
}

bool Dispatcher::wait(base::Latch& latch, base::Time deadline) {
  return has_lane(0) ? lanes_[0].worker->wait(latch, deadline) : latch.sleep_until(deadline);
}

void Dispatcher::wake_lanes_from(unsigned first, unsigned end) {
  for (unsigned index = first; index < end; ++index) {
    if (const auto lane = has_lane(index) ? lanes_[index].task.lock() : nullptr) {
      lane->wake();
    }
  }
}

void Dispatcher::use_all_lanes() {
  open_lanes();
  wake_lanes_from(1, terms().lanes);
}

void Dispatcher::open_lanes() {
  if (terms().lanes == 1 || lanes_opened_.load(std::memory_order_relaxed) ||
      lanes_opened_.exchange(true)) {
    return;
  }
  is_dialer() ? resources_->controller.open_lanes(shared_from_this()) : send(wire::WantLanes());
}

void Dispatcher::start_lane(control::LaneSetup setup) {
  Worker& worker = resources_->worker_for(*setup.rail);
  const Lane::Surroundings surroundings{*resources_, worker,     shared_from_this(),
                                        *this,       scheduler_, calls_};
  worker.reactor().post([surroundings, setup = std::move(setup)]() mutable {
    Lane::start(surroundings, std::move(setup));
  });
}

void Dispatcher::on_lane_ready(unsigned index, const std::shared_ptr<base::Task>& lane,
                               Worker& worker, std::shared_ptr<fabric::Registrar> registrar) {
  lanes_.at(index) = {lane, &worker};
  if (index == 0) {
    registrar_ = std::move(registrar);
  }
  ++ready_lanes;
  lane_mask_ |= 1U << index;
  if (index == 0 && !is_dialer()) {
    resources_->announce(shared_from_this());
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
void Dispatcher::release_handle(std::uint64_t handle, std::uint32_t lanes) noexcept {
  for (unsigned index = 0; index < wire::limit::lanes && !closed(); ++index) {
    if ((lanes >> index & 1U) != 0 && has_lane(index)) {
      lanes_[index].worker->reactor().post([task = lanes_[index].task, handle] {
        if (const auto lane = task.lock()) {
          static_cast<Lane&>(*lane).detach(handle);  // NOLINT(*-downcast)
        }
      });
    }
  }
}

base::Time Dispatcher::enforce_deadlines(base::Time now) {
  return std::min(scheduler_.enforce_deadlines(now), calls_.enforce_deadlines(now));
}

void Dispatcher::on_closed() noexcept {
  scheduler_.stop(error());
  calls_.stop(error());
}

void Dispatcher::on_job_ending(Job& job) {
  if (job.error) {
    // While this context closes, the peer may hang up before our lanes have stopped. The error
    // should still name the closing context as the cause.
    if (job.error->code() == ErrorCode::disconnected && node().closing()) {
      job.error = base::context_destroyed();
    }
    counters_.add_failure();
    resources_->counters.add_failure();
    return;
  }
  const Duration latency = base::Clock::now() - job.started;
  const Route route = job.path.route();
  counters_.add_success(route, job.layout.bytes, latency);
  resources_->counters.add_success(route, job.layout.bytes, latency);
}

}  // namespace yonder::engine

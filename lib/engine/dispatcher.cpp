#include "engine/dispatcher.hpp"

#include "base/region_checks.hpp"
#include "control/dialer.hpp"
#include "engine/metrics.hpp"

namespace yonder::engine {
namespace {

/// A transfer waits this long for the lanes that are nearest to it, and then takes others.
constexpr Duration opening_time = std::chrono::seconds(2);

}  // namespace

Dispatcher::Dispatcher(std::shared_ptr<Resources> resources, std::string name, bool dialer)
    : Session(resources->node, std::move(name), dialer),
      resources_(std::move(resources)),
      scheduler_(*this, lanes(), node().settings().timeout,
                 std::min(node().settings().slot_size, path::usual_slice_bytes)) {
  resources_->ledger.open(*this);
}

// A forked child may find its parent's ledger locked.
Dispatcher::~Dispatcher() {
  if (!node().inherited()) {
    resources_->ledger.close(*this);
  }
}

std::string Dispatcher::metrics() const { return metrics_of(*resources_); }

void Dispatcher::add_to(Gauges& gauges) {
  const auto [transfers, bytes] = scheduler_.backlog();
  gauges.pending_transfers += transfers;
  gauges.pending_bytes += bytes;
  if (closed()) {
    return;
  }
  if (!ready()) {
    ++gauges.connecting_peers;
    return;
  }
  ++gauges.connected_peers;
  const LaneMask down = lanes().down();
  control::for_each_lane(lanes().open() | down, [&](unsigned index) {
    const fabric::Provider& provider = terms().group.on_rail(lanes().rail_of(index));
    Gauges::Rail& rail = gauges.rails[{provider.offer.name, provider.nic.name}];
    ++((down & control::lane_bit(index)) != 0 ? rail.down_lanes : rail.open_lanes);
    rail.registrars.insert(has_lane(index) ? ready_[index].registrar : nullptr);
  });
}

void Dispatcher::submit(const std::shared_ptr<Call>& call) {
  node().require_own_process();
  if (call->timeout == Duration::zero()) {
    call->timeout = node().settings().timeout;
  }
  calls_.submit(call);
  check_deadlines_by(base::after(call->started, call->timeout));
  advance_lane(0);
}

// A batch's first piece chooses the lanes for all its pieces, because slices are cut in order.
void Dispatcher::prepare(path::TransferState& job) {
  const plan::Run& run = job.layout.runs.front();
  job.lanes = lanes().has_several_nics()
                  ? lanes().nearest(fabric::bus_path_of(job.buffers[run.buffer].range.device),
                                    job.remotes[run.remote]->nearest_nics)
                  : lanes().agreed();
  // Memory is not registered with a NIC that it will not use.
  const LaneMask ready = lanes().eligible(job.lanes) & lane_mask_;
  fabric::Registrar* nearest =
      ready != 0 ? ready_[control::lowest_lane(ready)].registrar.get() : nullptr;
  const bool awaits_lanes = ready == 0 && lanes().down() == 0;
  path::prepare(terms(), nearest != nullptr || awaits_lanes ? nearest : registrar(), job);
}

void Dispatcher::advance_lane(unsigned index) {
  if (const auto lane = has_lane(index) ? ready_[index].task.lock() : nullptr) {
    latest_lane_.store(index, std::memory_order_release);
    ready_[index].worker->advance_now(*lane);
  }
}

bool Dispatcher::wait(base::Latch& latch, base::Time deadline) {
  const unsigned index = latest_lane_.load(std::memory_order_acquire);
  return has_lane(index) ? ready_[index].worker->wait(latch, deadline)
                         : latch.sleep_until(deadline);
}

void Dispatcher::wake_lanes(LaneMask wanted) {
  control::for_each_lane(wanted & lane_mask_, [this](unsigned index) {
    if (const auto lane = ready_[index].task.lock()) {
      lane->wake();
    }
  });
}

void Dispatcher::open_lanes(LaneMask wanted) {
  const LaneMask fresh = lanes().ask(wanted);
  if (fresh == 0) {
    return;
  }
  if (lanes().has_several_nics()) {
    lanes_due_ = base::after(opening_time);
    check_deadlines_by(lanes_due_);
  }
  if (is_dialer()) {
    node().reactor().post([self = shared_from_this(), fresh] {
      control::for_each_lane(self->closed() ? 0 : fresh,
                             [&](unsigned index) { control::dial_lane(self, index); });
    });
    return;
  }
  wire::WantLanes message;
  control::for_each_lane(
      fresh, [&](unsigned index) { message.lanes.value.push_back(lanes().describe(index)); });
  send(message);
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
  ready_.at(index) = {lane, &worker, std::move(registrar)};
  lane_mask_ |= control::lane_bit(index);
  if (index == 0 && !is_dialer()) {
    resources_->announce(shared_from_this());
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
void Dispatcher::release_handle(std::uint64_t handle, LaneMask attached) noexcept {
  control::for_each_lane(closed() ? 0 : attached & lane_mask_, [&](unsigned index) {
    ready_[index].worker->reactor().post([task = ready_[index].task, handle] {
      if (const auto lane = task.lock()) {
        static_cast<Lane&>(*lane).detach(handle);  // NOLINT(*-downcast)
      }
    });
  });
}

base::Time Dispatcher::enforce_deadlines(base::Time now) {
  tally_sender_.send();
  base::Time due = lanes_due_;
  if (now >= due && lanes_due_.compare_exchange_strong(due, base::Time::max())) {
    control::for_each_lane(lanes().unheard_of(), [this](unsigned index) {
      on_lane_down(index, base::reason("lane ", index, " did not open within ",
                                       base::in_seconds(opening_time)));
    });
  }
  const Duration patience = node().settings().peer_timeout;
  if (const auto since = ready() ? lanes().all_down_since() : std::nullopt;
      since && now >= base::after(*since, patience)) {
    const base::Reason why = lanes().why_down(lanes().agreed());
    base::fail(ErrorCode::disconnected, "no rail has worked for ", base::in_seconds(patience),
               why ? "; " + *why : "");
  }
  return std::min(
      {lanes_due_.load(), scheduler_.enforce_deadlines(now), calls_.enforce_deadlines(now)});
}

void Dispatcher::on_closed() noexcept {
  scheduler_.stop(error());
  calls_.stop(error());
}

void Dispatcher::on_job_ending(Job& job) {
  job.ended = base::Clock::now();
  job.trace.end();
  if (job.error) {
    // While this context closes, the peer may hang up before our lanes have stopped. The error
    // should still name the closing context as the cause.
    if (job.error->code() == ErrorCode::disconnected && node().closing()) {
      job.error = base::context_destroyed();
    }
    if (const base::Reason why = lanes().why_down(job.lanes);
        why && job.error->code() == ErrorCode::timed_out) {
      job.error = base::error(ErrorCode::timed_out, job.error->what(), "; ", *why);
    }
    // Senders rarely wait for a notification, so its loss would otherwise go unseen.
    if (job.notification && job.error->code() != ErrorCode::cancelled && !node().inherited()) {
      node().log(LogLevel::warn, "a notification of ", job.notification->size(), " bytes to ",
                 address(), " failed: ", job.error->what());
    }
    counters_.add_failure();
    return;
  }
  counters_.add_success(job.path.route(), job.write, job.layout.bytes, job.ended - job.started);
  tally_sender_.on_transfer(job.ended);
}

}  // namespace yonder::engine

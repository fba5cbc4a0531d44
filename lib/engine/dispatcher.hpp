#pragma once

#include <array>
#include <memory>

#include "engine/lane.hpp"
#include "engine/tally_sender.hpp"

namespace yonder::engine {

/// The engine's part of a session: it takes the application's operations, and has lanes run them.
/// Thread-safe.
class Dispatcher final : public control::Session,
                         public Origin,
                         private Scheduler::Host,
                         private LaneGroup,
                         private Ledger::Account {
 public:
  Dispatcher(std::shared_ptr<Resources> resources, std::string name, bool dialer);
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;
  ~Dispatcher() override;

  /// Every session that the control layer hands back was made here.
  static Dispatcher& of(control::Session& session) {
    return static_cast<Dispatcher&>(session);  // NOLINT(*-downcast)
  }

  [[nodiscard]] std::shared_ptr<Origin> as_origin() { return {shared_from_this(), this}; }
  [[nodiscard]] Scheduler& scheduler() { return scheduler_; }
  [[nodiscard]] Calls& calls() { return calls_; }
  [[nodiscard]] Counters counters() const { return counters_.read(); }
  /// Returns the registrar of the first lane's first endpoint, or null until that lane can work.
  [[nodiscard]] fabric::Registrar* registrar() const {
    return has_lane(0) ? ready_[0].registrar.get() : nullptr;
  }
  /// Chooses the job's lanes, and does the slow work of its paths. This can block.
  void prepare(path::TransferState& job) override;

  /// Queues the call, whose timeout is the context's unless it has one.
  void submit(const std::shared_ptr<Call>& call);
  /// Has the lane look at what was just queued, in this thread if its worker is free.
  void advance_lane(unsigned index);

 private:
  struct ReadyLane {
    std::weak_ptr<base::Task> task;
    Worker* worker = nullptr;
    /// The registrar of the lane's first endpoint, or null if that endpoint failed.
    std::shared_ptr<fabric::Registrar> registrar;
  };

  [[nodiscard]] bool has_lane(unsigned index) const { return (lane_mask_ >> index & 1U) != 0; }

  // As a control::Session.
  void start_lane(control::LaneSetup setup) override;
  base::Time enforce_deadlines(base::Time now) override;
  void release_handle(std::uint64_t handle, LaneMask attached) noexcept override;
  [[nodiscard]] std::string metrics() const override;
  void on_closing() noexcept override { tally_sender_.send(); }
  void on_closed() noexcept override;
  void on_lanes_changed() noexcept override { scheduler_.reroute(); }

  // As an Origin.
  [[nodiscard]] const std::string& peer_address() const override { return address(); }
  [[nodiscard]] bool is_inherited() const override { return node().inherited(); }
  void require_own_process() const override { node().require_own_process(); }
  bool wait(base::Latch& latch, base::Time deadline) override;
  void prepare_callbacks() override { resources_->callbacks.prepare(); }
  void queue_callback(std::function<void()> call) override {
    resources_->callbacks.enqueue(std::move(call));
  }
  void queue_tag(std::uint64_t tag) override { resources_->inbox->add_ended(tag); }
  void log_error(const std::string& line) const override { node().log(LogLevel::error, line); }
  void count_error(const Error& error) override { node().statistics().failed.add(error); }

  // As a Scheduler::Host.
  void wake_lanes(LaneMask wanted) override;
  void open_lanes(LaneMask wanted) override;
  void check_deadlines_by(base::Time time) override { node().reactor().tick_by(time); }
  void on_job_ending(Job& job) override;

  // As a LaneGroup.
  void on_lane_ready(unsigned index, const std::shared_ptr<base::Task>& lane, Worker& worker,
                     std::shared_ptr<fabric::Registrar> registrar) override;
  void wake_first_lane() override { wake_lanes(1); }

  // As a Ledger::Account.
  [[nodiscard]] const AtomicCounters& totals() const override { return counters_; }
  void add_to(Gauges& gauges) override;

  const std::shared_ptr<Resources> resources_;
  Scheduler scheduler_;
  Calls calls_;
  AtomicCounters counters_;
  TallySender tally_sender_{*this, counters_.traffic()};

  /// Each entry is set once, before its bit in the mask.
  std::array<ReadyLane, wire::limit::lane_numbers> ready_;
  std::atomic<LaneMask> lane_mask_ = 0;
  /// The lane that took the latest operation. A caller that waits runs that lane's worker.
  std::atomic<unsigned> latest_lane_ = 0;
  /// Lanes that have not been heard of by this time count as down.
  std::atomic<base::Time> lanes_due_ = base::Time::max();
};

}  // namespace yonder::engine

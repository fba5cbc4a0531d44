#include "engine/scheduler.hpp"

#include <deque>

#include "support/catch.hpp"

namespace yonder::engine {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t step_bytes = 1 << 20;

struct NoOrigin final : Origin {
  [[nodiscard]] const std::string& peer_address() const override { return address; }
  [[nodiscard]] bool is_inherited() const override { return false; }
  void require_own_process() const override {}
  bool wait(base::Latch& latch, base::Time /*deadline*/) override { return latch.is_set(); }
  void prepare_callbacks() override {}
  void queue_callback(std::function<void()> /*call*/) override {}
  void queue_tag(std::uint64_t /*tag*/) override {}
  void log_error(const std::string& /*line*/) const override {}
  void count_error(const Error& /*error*/) override {}

  std::string address = "the peer";
};

/// A scheduler, with stand-ins for its connection and its one lane. No byte moves.
class Rig : private Scheduler::Host, private Scheduler::Taker {
 protected:
  Rig() {
    scheduler.admit([](Job&) { return Scheduler::Readiness::ready; });
  }

  Job& submit(std::uint64_t bytes, Duration timeout = 1h, bool may_begin = true) {
    const auto job =
        jobs_.emplace_back(std::make_shared<Job>(std::make_shared<NoOrigin>(), scheduler));
    job->layout.bytes = bytes;
    scheduler.submit(job, timeout, may_begin);
    return *job;
  }

  std::optional<Assignment> try_take() {
    return scheduler.take(*this, {.small = true, .bulk = true}, now);
  }
  Assignment take() { return try_take().value(); }
  void finish(const Assignment& step, const Error* failure = nullptr) {
    scheduler.report(step, {}, 0, now, failure);
  }

  control::LaneMap lanes;
  Scheduler scheduler{*this, lanes, 30s, step_bytes};
  base::Time now = base::Clock::now();
  int ends = 0;

 private:
  void wake_lanes(LaneMask /*wanted*/) override {}
  void open_lanes(LaneMask /*wanted*/) override {}
  void check_deadlines_by(base::Time /*time*/) override {}
  void on_job_ending(Job& /*job*/) override { ++ends; }

  bool can_cut(Job& /*job*/) override { return true; }
  path::Choice cut(Job& job, const path::Outlook& /*outlook*/) override {
    plan::Range& rest = job.next_range();
    path::Choice choice{{rest, 1}, 0, nullptr};
    choice.slice.bytes = std::min(rest.bytes, step_bytes);
    rest.skip += choice.slice.bytes;
    rest.bytes -= choice.slice.bytes;
    return choice;
  }

  std::deque<std::shared_ptr<Job>> jobs_;
};

TEST_CASE_METHOD(Rig, "A job ends once, after its last step") {
  const Job& job = submit(2 * step_bytes);
  const Assignment first = take();
  const Assignment second = take();
  CHECK_FALSE(try_take());
  finish(second);
  CHECK_FALSE(job.has_ended());
  finish(first);
  CHECK((job.has_ended() && !job.error && ends == 1));
}

TEST_CASE_METHOD(Rig, "Small jobs go first, and large ones take turns by age and by size") {
  const Job* huge = &submit(100 * step_bytes);
  const Job* medium = &submit(10 * step_bytes);
  const Job* small = &submit(64);
  for (const Job* expected : {small, huge, medium, huge, medium}) CHECK(take().job == expected);
}

TEST_CASE_METHOD(Rig, "A step that is given back is handed out again") {
  const Job& job = submit(2 * step_bytes);
  finish(take());
  scheduler.give_back(take(), now);
  CHECK_FALSE(job.has_ended());
  const Assignment again = take();
  CHECK((again.choice.slice.skip == step_bytes && again.choice.slice.bytes == step_bytes));
  finish(again);
  CHECK((job.has_ended() && !job.error));
}

TEST_CASE_METHOD(Rig, "A job that times out waits for its steps, and leaves the others alone") {
  const Job& doomed = submit(10 * step_bytes, 1s);
  const Assignment running = take();
  const Job& other = submit(step_bytes);
  scheduler.enforce_deadlines(doomed.started + 1s);
  CHECK((doomed.aborted && !doomed.has_ended()));
  const Assignment next = take();
  CHECK(next.job == &other);
  CHECK_FALSE(try_take());

  scheduler.enforce_deadlines(doomed.started + 2s);
  CHECK((doomed.overdue && !other.aborted));
  scheduler.give_back(running, now);
  CHECK((doomed.has_ended() && doomed.error->code() == ErrorCode::timed_out));
  finish(next);
  CHECK((other.has_ended() && !other.error && ends == 2));
}

TEST_CASE_METHOD(Rig, "A blocked job begins only after it has been checked again") {
  const Job& job = submit(64, 1h, false);
  scheduler.admit([](Job&) { return Scheduler::Readiness::blocked; });
  CHECK_FALSE(scheduler.has_jobs_to_admit());
  CHECK_FALSE(try_take());
  scheduler.recheck();
  scheduler.admit([](Job&) { return Scheduler::Readiness::ready; });
  CHECK(take().job == &job);
}

TEST_CASE_METHOD(Rig, "Stopping fails the queued jobs, and refuses later ones") {
  const Job& queued = submit(64);
  scheduler.stop({ErrorCode::disconnected, "gone"});
  CHECK((queued.has_ended() && queued.error->code() == ErrorCode::disconnected));
  CHECK_THROWS_AS(submit(64), Error);
}

}  // namespace
}  // namespace yonder::engine

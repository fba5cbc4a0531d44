#include "yonder/transfer.hpp"

#include "api/internal.hpp"
#include "peer/node.hpp"
#include "peer/session.hpp"
#include "transfer/scheduler.hpp"

namespace yonder {
namespace {

using transfer::Job;
using transfer::Scheduler;

bool wait_until(Job& job, base::Time deadline) {
  if (job.ended.is_set()) {
    return true;
  }
  peer::Node& node = job.session->node();
  node.require_own_process();
  return node.worker(0).wait(job.ended, deadline);
}

// The scheduler ends every job by its deadline, so this needs none of its own.
void wait_for_end(Job& job) { wait_until(job, base::Time::max()); }

void cancel_job(Job& job) {
  if (!job.ended.is_set()) {
    job.session->node().require_own_process();
    Scheduler::of(*job.session).abort(job, {ErrorCode::cancelled, "the transfer was cancelled"});
  }
}

void abandon(Job* job) noexcept {
  if (job != nullptr && !job->ended.is_set() && !job->session->node().inherited()) {
    cancel_job(*job);
    wait_for_end(*job);
  }
}

}  // namespace

Transfer& Transfer::operator=(Transfer&& other) noexcept {
  if (this != &other) {
    abandon(Internal::peek<Job>(*this));
    state_ = std::move(other.state_);
  }
  return *this;
}

Transfer::~Transfer() { abandon(Internal::peek<Job>(*this)); }

void Transfer::wait() const {
  Job& job = Internal::get<Job>(*this);
  wait_for_end(job);
  if (job.error) {
    throw Error(*job.error);
  }
}

void Transfer::wait(Duration timeout) const {
  Job& job = Internal::get<Job>(*this);
  if (!wait_until(job, base::after(timeout))) {
    Scheduler::of(*job.session).abort(job, job.timeout_error(timeout));
  }
  wait();
}

Status Transfer::wait_for(Duration patience) const {
  wait_until(Internal::get<Job>(*this), base::after(patience));
  return status();
}

Status Transfer::status() const noexcept {
  const auto* job = Internal::peek<Job>(*this);
  if (job != nullptr && !job->ended.is_set()) {
    return Status::pending;
  }
  return job == nullptr || job->error ? Status::failed : Status::done;
}

std::optional<Error> Transfer::error() const {
  const Job& job = Internal::get<Job>(*this);
  return job.ended.is_set() ? job.error : std::nullopt;
}

Path Transfer::path() const {
  const Job& job = Internal::get<Job>(*this);
  return Scheduler::of(*job.session).path_of(job);
}

void Transfer::cancel() const { cancel_job(Internal::get<Job>(*this)); }

void Transfer::on_end(Callback callback) const {
  const std::shared_ptr<Job> job = Internal::share<Job>(*this);
  Scheduler::of(*job->session).set_callback(job, std::move(callback));
}

void Transfer::detach() noexcept { state_.reset(); }

}  // namespace yonder

#include "yonder/transfer.hpp"

#include "api/internal.hpp"
#include "peer/node.hpp"
#include "peer/session.hpp"
#include "transfer/scheduler.hpp"
#include "transfer/start.hpp"

namespace yonder {
namespace {

using transfer::Job;
using transfer::Scheduler;

/// A transfer ends within this time after its deadline, unless the GPU's driver has stalled it.
constexpr Duration stream_wait_grace = std::chrono::seconds(1);

bool wait_until(Job& job, base::Time deadline) {
  if (job.ended.is_set()) {
    return true;
  }
  peer::Node& node = job.session->node();
  node.require_own_process();
  return node.worker(0).wait(job.ended, deadline);
}

// The scheduler ends every job by its deadline, so this wait needs no deadline of its own.
void wait_for_end(Job& job) { wait_until(job, base::Time::max()); }

void cancel_job(Job& job) {
  if (!job.ended.is_set()) {
    job.session->node().require_own_process();
    Scheduler::of(*job.session).abort(job, {ErrorCode::cancelled, "the transfer was cancelled"});
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): cancel_job throws only in a forked child.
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

bool Transfer::wait_in(GpuStream stream, Kernels kernels) const {
  Job& job = Internal::get<Job>(*this);
  peer::Node& node = job.session->node();
  node.require_own_process();
  memory::Device& device = transfer::device_of(stream);
  if (job.ended.is_set()) {
    return true;
  }
  // shm makes GPU calls of its own, some of which wait for every stream.
  const bool provider_uses_gpu = job.session->parameters.provider == "shm" &&
                                 !job.session->registrar()->unsupported_reason(stream.gpu.kind);
  // Each lane has a stream for either direction, and yonder::copy takes one.
  const memory::StreamWaitOptions options{
      .expiry = base::after(job.started, job.timeout) + stream_wait_grace,
      .kernels_are_loaded = kernels == Kernels::loaded,
      .own_streams = 2 * node.settings().lanes + 1};
  auto stream_wait = provider_uses_gpu ? nullptr : device.make_stream_wait(stream.handle, options);
  if (!stream_wait) {
    wait_for_end(job);
    return false;
  }
  Scheduler::of(*job.session).add_stream_wait(job, std::move(stream_wait));
  return true;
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

void Transfer::report_end(std::uint64_t tag) const {
  Job& job = Internal::get<Job>(*this);
  job.session->node().require_own_process();
  Scheduler::of(*job.session).set_tag(job, tag);
}

void Transfer::detach() noexcept { state_.reset(); }

}  // namespace yonder

#include "engine/start.hpp"

#include "base/error.hpp"
#include "base/pool.hpp"
#include "base/region_checks.hpp"
#include "memory/lookup.hpp"

namespace yonder::engine {
namespace {

void take_options(const Dispatcher& dispatcher, Job& job, const TransferOptions& options) {
  if (job.notification) {
    job.check_notification(dispatcher.ready() ? &dispatcher.terms() : nullptr);
  }
  if (options.after) {
    job.stream_event = memory::device_of(*options.after).record_event(options.after->handle);
  }
}

/// Returns false if the job needs no queueing, because it has moved its bytes already.
bool submit(Dispatcher& dispatcher, const std::shared_ptr<Job>& job,
            const TransferOptions& options) {
  const bool has_bytes = job->layout.bytes > 0;
  bool may_begin = !job->is_early && !job->stream_event;
  if (!job->is_early && has_bytes && job->write) {
    may_begin &= dispatcher.permit().covers(job->started);
  }
  if (may_begin && !job->notification &&
      (!has_bytes || path::move_at_once(dispatcher.terms(), *job, job->path))) {
    if (job->write && dispatcher.permit().is_wanted()) {
      dispatcher.advance_lane(0);
    }
    return false;
  }
  if (!job->is_early && has_bytes) {
    dispatcher.prepare(*job);
  }
  const unsigned lane = dispatcher.scheduler().submit(job, options.timeout, may_begin);
  if (lane != 0 && dispatcher.permit().is_wanted()) {
    dispatcher.advance_lane(0);
  }
  dispatcher.advance_lane(lane);
  return true;
}

template <typename Describe>
std::shared_ptr<Job> start_job(Dispatcher& dispatcher, Access access,
                               const TransferOptions& options, Describe describe) {
  auto job = base::make_pooled<Job>(dispatcher.as_origin(), dispatcher.scheduler());
  job->write = access == Access::write;
  job->allow_fallback = options.allow_fallback;
  job->notification = options.notify;
  job->is_early = dispatcher.registrar() == nullptr;
  try {
    dispatcher.node().require_own_process();
    describe(*job);
    job->trace.begin(job->layout.bytes == 0 ? "notify"
                     : job->write           ? "write"
                                            : "read",
                     job->layout.bytes);
    if (dispatcher.closed()) {
      throw dispatcher.node().closing() ? base::context_destroyed() : dispatcher.error();
    }
    if (!job->is_early) {
      job->check_regions();
    }
    take_options(dispatcher, *job, options);
    if (submit(dispatcher, job, options)) {
      return job;
    }
  } catch (...) {
    job->error = base::current_error();
  }
  dispatcher.scheduler().conclude(*job);
  return job;
}

void take_batch(Job& job, std::shared_ptr<const BatchState> batch) {
  batch->plan().require_distinct_destination(job.write);
  job.layout = batch->plan().layout();
  job.remotes = batch->remotes();
  job.buffers = batch->buffers();
  job.keeper = std::move(batch);
}

}  // namespace

std::shared_ptr<Job> start(std::shared_ptr<control::Remote> remote, Access access,
                           std::uint64_t offset, ConstSpan local, const TransferOptions& options) {
  return start_job(Dispatcher::of(remote->session()), access, options, [&](Job& job) {
    job.is_early |= !remote->is_settled();
    job.set_range(std::move(remote), offset, local);
  });
}

std::shared_ptr<Job> start(const std::shared_ptr<control::Remote>& remote, Access access,
                           const ArrayLayout& there, ConstSpan local, const ArrayLayout& here,
                           const TransferOptions& options) {
  return start_job(Dispatcher::of(remote->session()), access, options, [&](Job& job) {
    remote->await_settled();
    remote->require_opened();
    auto batch = std::make_shared<BatchState>();
    // NOLINTNEXTLINE(*-const-cast): only reads write through this, and they take a mutable span.
    batch->add(remote, there, {const_cast<void*>(local.data()), local.size()}, here,
               {.destination = !job.write, .source = job.write});
    take_batch(job, std::move(batch));
  });
}

std::shared_ptr<Job> start(const std::shared_ptr<Dispatcher>& connection, Access access,
                           std::shared_ptr<const BatchState> batch,
                           const TransferOptions& options) {
  return start_job(*connection, access, options, [&](Job& job) {
    if (!batch || batch->remotes().empty()) {
      job.keeper = connection;
      return;
    }
    if (&batch->remotes().front()->session() != connection.get()) {
      base::fail(ErrorCode::invalid_argument, "the batch has another peer's regions");
    }
    take_batch(job, std::move(batch));
  });
}

}  // namespace yonder::engine

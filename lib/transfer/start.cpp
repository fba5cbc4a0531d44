#include "transfer/start.hpp"

#include <algorithm>
#include <cstring>

#include "base/error.hpp"
#include "base/pool.hpp"
#include "peer/checks.hpp"
#include "peer/node.hpp"
#include "peer/session.hpp"
#include "transfer/scheduler.hpp"

namespace yonder::transfer {
namespace {

/// Copying this much takes about as long as queueing it would.
constexpr std::uint64_t immediate_bytes = std::uint64_t{32} << 10;

void require_usable(const Job& job, const peer::Remote& remote) {
  const Descriptor& region = remote.descriptor;
  if (!allows(region.access, job.write ? Access::write : Access::read)) {
    base::fail(ErrorCode::access_denied, "the region ", base::quote(region.name), " is ",
               job.write ? "read-only" : "write-only", "; its owner must expose it with ",
               job.write ? "write" : "read", " access");
  }
  if (remote.revoked) {
    peer::refuse_closed(remote.descriptor);
  }
}

/// Serves a small local read of host memory in the caller's thread, without a lock. An owner that
/// closes the region does not wait for such a read, so the region is checked after the copy.
bool read_immediately(Job& job) {
  const peer::LocalPeer* owner = job.session->local_peer();
  if (owner == nullptr || job.write || !job.only_remote || job.layout.bytes > immediate_bytes ||
      job.only_local_buffer.range.device != nullptr ||
      job.only_remote->descriptor.memory.kind != Memory::Kind::host) {
    return false;
  }
  peer::Remote& remote = *job.only_remote;
  const peer::Remote::Source& source = remote.source(nullptr);
  const Segment& segment = job.only_segment;
  const std::byte* from = source.origin + segment.offset;
  if (source.mapped) {
    std::memcpy(segment.local, from, segment.size);
  } else {
    const iovec here{segment.local, segment.size};
    const iovec there{const_cast<std::byte*>(from), segment.size};  // NOLINT(*-const-cast)
    if (source.fallback_reason || owner->read({&here, 1}, {&there, 1}, segment.size) != 0) {
      return false;
    }
  }
  if (owner->has_cut_us_off() || remote.revoked) {
    return false;  // The queued path will find the right error.
  }
  job.path.add({Route::local, Route::local, {}, {}, {}}, segment.size, 0);
  return true;
}

/// Maps and registers memory in the caller's thread, because those calls could stall a lane.
void prepare(Job& job) {
  const Layout& layout = job.layout;
  if (layout.bytes == 0) {
    return;
  }
  if (job.session->local_peer() == nullptr) {
    for (const LocalBuffer& local_buffer : layout.local_buffers) {
      if (local_buffer.block) {
        local_buffer.block->prepare(*job.session->registrar());
      }
    }
    return;
  }
  const auto on_device =
      std::find_if(layout.local_buffers.begin(), layout.local_buffers.end(),
                   [](const LocalBuffer& local_buffer) { return local_buffer.range.device; });
  const LocalBuffer& local_buffer =
      on_device != layout.local_buffers.end() ? *on_device : layout.local_buffers.front();
  for (const auto& remote : layout.remotes) {
    // Copies between GPU memory stay on the first lane. One stream keeps a GPU busy, and revoking a
    // region unmaps its GPU memory without waiting for the other lanes.
    job.first_lane_only |=
        choose_transport(job, *remote, local_buffer).transport == Transport::local &&
        local_buffer.range.device != nullptr &&
        remote->descriptor.memory.kind != Memory::Kind::host;
  }
}

void take_options(Job& job, const TransferOptions& options) {
  if (options.notify) {
    if (options.notify->size() > peer::limit::notification_bytes) {
      base::fail(ErrorCode::limit_exceeded, "a notification has at most ",
                 peer::limit::notification_bytes, " bytes, not ", options.notify->size());
    }
    job.notification = *options.notify;
    job.notification_is_due = true;
  }
  if (options.after) {
    job.stream_event = device_of(*options.after).record_event(options.after->handle);
    if (job.stream_event->reached()) {
      job.stream_event.reset();
    }
  }
}

template <typename Describe>
std::shared_ptr<Job> start_job(peer::Session& session, Access access,
                               const TransferOptions& options, Describe describe) {
  auto job = std::allocate_shared<Job>(std::pmr::polymorphic_allocator<Job>(base::pool()));
  job->session = session.shared_from_this();
  job->write = access == Access::write;
  job->allow_fallback = options.allow_fallback;
  job->started = base::Clock::now();
  Scheduler& scheduler = Scheduler::of(session);
  try {
    session.node().require_own_process();
    describe(*job);
    if (session.closed()) {
      throw session.node().closing() ? peer::context_destroyed() : session.error();
    }
    for (const auto& remote : job->layout.remotes) {
      require_usable(*job, *remote);
    }
    take_options(*job, options);
    const bool is_plain = !job->stream_event && !job->notification_is_due;
    if (!is_plain || (job->layout.bytes > 0 && !read_immediately(*job))) {
      prepare(*job);
      scheduler.submit(job, options.timeout);
      return job;
    }
  } catch (...) {
    job->error = base::current_error();
  }
  scheduler.conclude(*job);
  return job;
}

}  // namespace

memory::Device& device_of(const GpuStream& stream) {
  if (stream.gpu.kind == Memory::Kind::host) {
    base::fail(ErrorCode::invalid_argument,
               "a GpuStream must name its GPU, such as Memory::cuda()");
  }
  return memory::device(stream.gpu);
}

std::shared_ptr<Job> start(const std::shared_ptr<peer::Remote>& remote, Access access,
                           std::uint64_t offset, ConstSpan local, const TransferOptions& options) {
  return start_job(remote->session(), access, options, [&](Job& job) {
    peer::require_inside(remote->descriptor, offset, local.size());
    job.only_remote = remote;
    job.only_local_buffer = LocalBuffer::of(local);
    auto* data = static_cast<std::byte*>(const_cast<void*>(local.data()));  // NOLINT(*-const-cast)
    job.only_segment = {data, offset, local.size(), 0, 0};
    job.layout = {.segments = {&job.only_segment, 1},
                  .remotes = {&job.only_remote, 1},
                  .local_buffers = {&job.only_local_buffer, 1},
                  .bytes = local.size(),
                  .largest = local.size()};
  });
}

std::shared_ptr<Job> start(peer::Session& session, Access access, std::shared_ptr<const Plan> plan,
                           const TransferOptions& options) {
  return start_job(session, access, options, [&](Job& job) {
    if (plan) {
      job.layout = plan->layout();
      job.plan = std::move(plan);
    }
    if (!job.layout.remotes.empty() && &job.layout.remotes.front()->session() != &session) {
      base::fail(ErrorCode::invalid_argument, "the batch has another peer's regions");
    }
  });
}

}  // namespace yonder::transfer

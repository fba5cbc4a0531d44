#include "yonder/transfer.hpp"

#include "api/internal.hpp"
#include "engine/start.hpp"
#include "memory/lookup.hpp"

namespace yonder {
namespace {

using engine::Operation;

/// A transfer ends within this time after its deadline, unless the GPU's driver has stalled it.
constexpr Duration stream_wait_grace = std::chrono::seconds(1);

// Every operation ends by its deadline, so this wait needs no deadline of its own.
void wait_for_end(Operation& operation) { operation.wait_until(base::Time::max()); }

void cancel_operation(Operation& operation) {
  if (!operation.has_ended()) {
    operation.abort({ErrorCode::cancelled, "the transfer was cancelled"});
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): cancel_operation throws only in a forked child.
void abandon(Operation* operation) noexcept {
  if (operation != nullptr && !operation->has_ended() && !operation->origin->is_inherited()) {
    cancel_operation(*operation);
    wait_for_end(*operation);
  }
}

engine::Dispatcher& dispatcher_of(const Operation& operation) {
  return static_cast<engine::Dispatcher&>(*operation.origin);  // NOLINT(*-downcast)
}

}  // namespace

Transfer& Transfer::operator=(Transfer&& other) noexcept {
  if (this != &other) {
    abandon(Internal::peek<Operation>(*this));
    state_ = std::move(other.state_);
  }
  return *this;
}

Transfer::~Transfer() { abandon(Internal::peek<Operation>(*this)); }

void Transfer::wait() const {
  Operation& operation = Internal::get<Operation>(*this);
  wait_for_end(operation);
  if (operation.error) {
    throw Error(*operation.error);
  }
}

void Transfer::wait(Duration timeout) const {
  Operation& operation = Internal::get<Operation>(*this);
  if (!operation.has_ended() && !operation.wait_until(base::after(timeout))) {
    operation.abort(operation.timeout_error(timeout));
  }
  wait();
}

Status Transfer::wait_for(Duration patience) const {
  Internal::get<Operation>(*this).wait_until(base::after(patience));
  return status();
}

bool Transfer::wait_in(GpuStream stream, Kernels kernels) const {
  Operation& operation = Internal::get<Operation>(*this);
  engine::Dispatcher& session = dispatcher_of(operation);
  session.node().require_own_process();
  memory::Device& device = memory::device_of(stream);
  if (operation.has_ended()) {
    return true;
  }
  auto* job = dynamic_cast<engine::Job*>(&operation);
  // shm makes GPU calls of its own, some of which wait for every stream. Nothing is known of
  // how a green context's streams share queues with ours.
  const bool may_block_stream = job != nullptr && session.registrar() != nullptr &&
                                &device == &memory::device(stream.gpu) &&
                                (session.terms().provider != "shm" ||
                                 session.registrar()->unsupported_reason(stream.gpu.kind));
  // Each worker has a stream for either side, and yonder::copy takes one.
  const memory::StreamWaitOptions options{
      .expiry = base::after(operation.started, operation.timeout) + stream_wait_grace,
      .kernels_are_loaded = kernels == Kernels::loaded,
      .own_streams = 2 * session.node().settings().lanes + 1};
  auto stream_wait = may_block_stream ? device.make_stream_wait(stream.handle, options) : nullptr;
  if (!stream_wait) {
    wait_for_end(operation);
    return false;
  }
  session.scheduler().add_stream_wait(*job, std::move(stream_wait));
  return true;
}

Status Transfer::status() const noexcept {
  const auto* operation = Internal::peek<Operation>(*this);
  if (operation != nullptr && !operation->has_ended()) {
    return Status::pending;
  }
  return operation == nullptr || operation->error ? Status::failed : Status::done;
}

std::optional<Error> Transfer::error() const {
  const Operation& operation = Internal::get<Operation>(*this);
  return operation.has_ended() ? operation.error : std::nullopt;
}

Path Transfer::path() const {
  const Operation& operation = Internal::get<Operation>(*this);
  engine::Dispatcher& session = dispatcher_of(operation);
  const std::string provider = session.ready() ? session.terms().provider : "";
  const auto* job = dynamic_cast<const engine::Job*>(&operation);
  return job != nullptr ? session.scheduler().path_of(*job, provider) : Path{.provider = provider};
}

Times Transfer::times() const {
  const auto* job = dynamic_cast<const engine::Job*>(&Internal::get<Operation>(*this));
  return job != nullptr && job->has_ended() ? job->times() : Times();
}

void Transfer::cancel() const { cancel_operation(Internal::get<Operation>(*this)); }

void Transfer::on_end(Callback callback) const {
  Internal::get<Operation>(*this).set_callback(std::move(callback));
}

void Transfer::report_end(std::uint64_t tag) const { Internal::get<Operation>(*this).set_tag(tag); }

void Transfer::detach() noexcept { state_.reset(); }

}  // namespace yonder

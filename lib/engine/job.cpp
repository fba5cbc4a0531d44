#include "engine/job.hpp"

#include <algorithm>

#include "base/executor.hpp"
#include "base/region_checks.hpp"

namespace yonder::engine {

void Job::set_range(std::shared_ptr<control::Remote> remote, std::uint64_t offset,
                    ConstSpan local) {
  // A bad range is reported before bad local memory.
  if (!is_early) {
    remote->require_opened();
    base::require_inside(remote->descriptor(), offset, local.size());
  }
  only_remote_ = std::move(remote);
  only_buffer_ = path::LocalBuffer::of(local, {.destination = !write, .source = write});
  auto* data = static_cast<std::byte*>(const_cast<void*>(local.data()));  // NOLINT(*-const-cast)
  only_segment_ = {data, offset, local.size()};
  only_run_ = {.count = 1, .bytes = local.size(), .largest = local.size()};
  layout = {{&only_run_, 1}, {&only_segment_, 1}, local.size()};
  remotes = {&only_remote_, 1};
  buffers = {&only_buffer_, 1};
}

void Job::check_regions() const {
  if (is_early && only_remote_) {
    only_remote_->require_opened();
    base::require_inside(only_remote_->descriptor(), only_segment_.offset, only_segment_.size);
  }
  for (const auto& remote : remotes) {
    const Descriptor& region = remote->descriptor();
    if (!allows(region.access, write ? Access::write : Access::read)) {
      base::fail(ErrorCode::access_denied, "the region ", base::quote(region.name), " is ",
                 write ? "read-only" : "write-only", "; its owner must expose it with ",
                 write ? "write" : "read", " access");
    }
    if (remote->revoked) {
      base::refuse_closed(region);
    }
  }
}

void Job::check_notification(const control::Terms* terms) const {
  const bool is_old = terms != nullptr && !terms->has(wire::long_notifications);
  const std::size_t limit =
      is_old ? wire::limit::short_notification_bytes : wire::limit::notification_bytes;
  if (notification && notification->size() > limit) {
    base::fail(ErrorCode::limit_exceeded, "a notification",
               is_old ? " to a peer of release 0.1" : "", " has at most ", limit, " bytes, not ",
               notification->size());
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
void Job::release_references() noexcept {
  layout = {};
  remotes = {};
  buffers = {};
  keeper.reset();
  notification.reset();
  only_remote_.reset();
  only_buffer_ = {};
  if (stream_event) {
    base::release_blocking(&memory::driver_gate(), std::move(stream_event));
  }
}

// A step's time is that of its worker's round, which can be earlier than the job's start.
Times Job::times() const {
  const base::Time first_step = std::clamp(began.value_or(error ? ended : started), started, ended);
  return {first_step - started, ended - first_step};
}

Error Job::timeout_error(Duration allowed) const {
  return base::error(ErrorCode::timed_out, "the transfer with ", origin->peer_address(),
                     " did not finish within ", base::in_seconds(allowed));
}

}  // namespace yonder::engine

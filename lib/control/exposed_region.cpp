#include "control/exposed_region.hpp"

#include <atomic>

#include "base/region_checks.hpp"
#include "memory/lookup.hpp"

namespace yonder::control {
namespace {

std::uint64_t apply_to(const Descriptor& region, std::byte* data, const wire::Atomic& atomic) {
  const auto [opcode, offset, value, expected] = atomic;
  if (region.memory != Memory::host()) {
    base::fail(ErrorCode::unsupported, "atomics need host memory, and the region ",
               base::quote(region.name), " is in ", to_string(region.memory),
               " memory; keep counters and locks in a host region");
  }
  if (region.access != Access::read_write) {
    base::fail(ErrorCode::access_denied, "atomics need read_write access, and the region ",
               base::quote(region.name), " grants only ", to_string(region.access));
  }
  base::require_inside(region, offset, sizeof value);
  if (reinterpret_cast<std::uintptr_t>(data + offset) % sizeof value != 0) {
    base::fail(ErrorCode::invalid_argument, "the word at offset ", offset, " of the region ",
               base::quote(region.name), " is not aligned to 8 bytes");
  }
  const std::atomic_ref word(*reinterpret_cast<std::uint64_t*>(data + offset));
  if (opcode != wire::Atomic::Opcode::compare_exchange) {
    return opcode == wire::Atomic::Opcode::add ? word.fetch_add(value) : word.exchange(value);
  }
  std::uint64_t found = expected;
  word.compare_exchange_strong(found, value);
  return found;
}

}  // namespace

ExposedRegion::Use::Use(ExposedRegion& region) {
  const base::Lock lock(region.mutex_);
  if (!region.closing_) {
    ++region.uses_;
    region_ = &region;
  }
}

ExposedRegion::Use::~Use() {
  if (region_ != nullptr) {
    const base::Lock lock(region_->mutex_);
    --region_->uses_;
    region_->released_.notify_all();
  }
}

bool ExposedRegion::knows_local_source() const {
  const base::Lock lock(mutex_);
  // Sharing host memory takes no call that can block.
  return !may_be_shared_ || range().device == nullptr || shared_;
}

wire::LocalSource ExposedRegion::local_source() {
  wire::LocalSource source{reinterpret_cast<std::uintptr_t>(range().data)};
  {
    const base::Lock lock(mutex_);
    if (!may_be_shared_ || shared_) {
      return shared_ ? *shared_ : source;
    }
  }
  try {
    memory::Share share = memory::allocator(descriptor.memory).share(range().data, range().size);
    source.share_handle = std::move(share.handle);
    source.share_offset = share.offset;
  } catch (const Error& failure) {
    source.no_share_reason = failure.what();
  }
  if (range().device != nullptr) {
    const base::Lock lock(mutex_);
    shared_ = std::make_unique<wire::LocalSource>(source);
  }
  return source;
}

bool ExposedRegion::add_holder(Holder& holder, std::uint64_t handle) {
  const base::Lock lock(mutex_);
  if (!closing_) {
    holders_.emplace(&holder, handle);
  }
  return !closing_;
}

void ExposedRegion::remove_holder(Holder& holder, std::uint64_t handle) {
  const base::Lock lock(mutex_);
  holders_.erase({&holder, handle});
  if (closing_ && holders_.empty()) {
    released_.notify_all();
  }
}

std::uint64_t ExposedRegion::apply(const wire::Atomic& atomic) const {
  const base::Lock lock(mutex_);
  if (closing_) {
    base::refuse_closed(descriptor);
  }
  return apply_to(descriptor, range().data, atomic);
}

std::vector<ExposedRegion::Holding> ExposedRegion::holdings() const {
  std::vector<Holding> all;
  all.reserve(holders_.size());
  for (const auto& [holder, handle] : holders_) {
    all.emplace_back(holder->shared_from_this(), handle);
  }
  return all;
}

void ExposedRegion::begin_close(Duration timeout) {
  std::vector<Holding> open;
  {
    const base::Lock lock(mutex_);
    if (std::exchange(closing_, true)) {
      return;
    }
    closing_since_ = base::Clock::now();
    timeout_ = timeout;
    open = holdings();
  }
  for (const auto& [holder, handle] : open) {
    holder->revoke(handle);
  }
}

void ExposedRegion::finish_close() {
  std::vector<Holding> late;
  Duration timeout{};
  {
    const base::Lock lock(mutex_);
    timeout = timeout_;
    while (!holders_.empty() &&
           released_.wait_until(mutex_, base::after(closing_since_, timeout))) {
    }
    late = holdings();
  }
  for (const auto& [holder, handle] : late) {
    holder->evict(base::error(ErrorCode::disconnected, "the reader did not let go of the region ",
                              base::quote(descriptor.name), " within ", base::in_seconds(timeout),
                              " of its closing"));
  }
  {
    const base::Lock lock(mutex_);
    while (!holders_.empty() || uses_ > 0) {
      released_.wait(mutex_);
    }
  }
  mr_cache.clear();
  storage_.reset();
}

}  // namespace yonder::control

#include "peer/catalog.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "peer/checks.hpp"
#include "peer/link.hpp"
#include "peer/session.hpp"

namespace yonder::peer {

bool ExposedRegion::add_holder(const Holder& holder) {
  const std::lock_guard lock(mutex_);
  if (!closing_) {
    holders_.insert(holder);
  }
  return !closing_;
}

void ExposedRegion::remove_holder(const Holder& holder) {
  const std::lock_guard lock(mutex_);
  holders_.erase(holder);
  if (closing_ && holders_.empty()) {
    released_.notify_all();
  }
}

std::uint64_t ExposedRegion::apply(const Atomic& atomic) const {
  const std::lock_guard lock(mutex_);
  if (closing_) {
    refuse_closed(descriptor);
  }
  return atomic.apply(descriptor, range().data);
}

template <typename Act>
void ExposedRegion::for_each_holder(std::unique_lock<std::mutex>& lock, Act act) {
  std::vector<std::pair<std::shared_ptr<Session>, Holder>> holders;
  holders.reserve(holders_.size());
  for (const Holder& holder : holders_) {
    holders.emplace_back(holder.session->shared_from_this(), holder);
  }
  lock.unlock();
  for (const auto& [session, holder] : holders) {
    session->with_link(holder.lane, [&, handle = holder.handle](Link& link) { act(link, handle); });
  }
  holders.clear();
  lock.lock();
}

void ExposedRegion::begin_close(Duration timeout) {
  std::unique_lock lock(mutex_);
  if (std::exchange(closing_, true)) {
    return;
  }
  closing_since_ = base::Clock::now();
  timeout_ = timeout;
  for_each_holder(lock, [](Link& link, std::uint64_t handle) { link.exports().revoke(handle); });
}

void ExposedRegion::finish_close() {
  std::unique_lock lock(mutex_);
  if (!released_.wait_until(lock, base::after(closing_since_, timeout_),
                            [&] { return holders_.empty(); })) {
    for_each_holder(lock, [&](Link& link, std::uint64_t handle) {
      if (link.exports().holds(handle)) {
        link.close(base::error(ErrorCode::disconnected, "the reader did not let go of the region ",
                               base::quote(descriptor.name), " within ", base::in_seconds(timeout_),
                               " of its closing"));
      }
    });
  }
  lock.unlock();
  mr_cache.clear();
  storage_.reset();
}

void Catalog::add(std::span<const Entry> exposures) {
  const std::lock_guard lock(mutex_);
  if (by_id_.size() + exposures.size() > limit::regions) {
    base::fail(ErrorCode::limit_exceeded, "a context exposes at most ", limit::regions, " regions");
  }
  sorted_.clear();
  for (std::size_t i = 0; i < exposures.size(); ++i) {
    const Descriptor& descriptor = exposures[i]->descriptor;
    const Entry& entry = by_id_.emplace(descriptor.id, exposures[i]).first->second;
    if (!descriptor.name.empty() && !by_name_.emplace(descriptor.name, &entry).second) {
      by_id_.erase(descriptor.id);
      for (const Entry& added : exposures.first(i)) {
        erase(*added);
      }
      base::fail(ErrorCode::already_exists, "a region named ", base::quote(descriptor.name),
                 " is already exposed; close it first, or use another name");
    }
  }
}

void Catalog::remove(const ExposedRegion& exposure) {
  const std::lock_guard lock(mutex_);
  erase(exposure);
}

void Catalog::erase(const ExposedRegion& exposure) {
  if (by_id_.erase(exposure.descriptor.id) > 0) {
    by_name_.erase(exposure.descriptor.name);
    sorted_.clear();
  }
}

Catalog::Entry Catalog::find(std::string_view name) const {
  const std::lock_guard lock(mutex_);
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : *found->second;
}

Catalog::Entry Catalog::find(std::uint64_t id) const {
  const std::lock_guard lock(mutex_);
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : found->second;
}

std::vector<Catalog::Entry> Catalog::after(std::string_view name, std::size_t count) const {
  const std::lock_guard lock(mutex_);
  const auto name_of = [](const Entry* entry) {
    return std::string_view((*entry)->descriptor.name);
  };
  if (sorted_.empty()) {
    for (const auto& [key, entry] : by_name_) {
      sorted_.push_back(entry);
    }
    std::ranges::sort(sorted_, {}, name_of);
  }
  std::vector<Entry> entries;
  for (auto next = std::ranges::upper_bound(sorted_, name, {}, name_of);
       next != sorted_.end() && entries.size() < count; ++next) {
    entries.push_back(**next);
  }
  return entries;
}

}  // namespace yonder::peer

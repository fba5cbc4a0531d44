#include "control/catalog.hpp"

#include "base/error.hpp"
#include "wire/limits.hpp"

namespace yonder::control {

void require_short_name(std::string_view name) {
  if (name.size() > wire::limit::name_bytes) {
    base::fail(ErrorCode::limit_exceeded, "a region's name has at most ", wire::limit::name_bytes,
               " bytes, not ", name.size());
  }
}

void Catalog::add(std::span<const Entry> regions) {
  const base::Lock lock(mutex_);
  if (by_id_.size() + regions.size() > wire::limit::regions) {
    base::fail(ErrorCode::limit_exceeded, "a context exposes at most ", wire::limit::regions,
               " regions");
  }
  for (std::size_t i = 0; i < regions.size(); ++i) {
    const Descriptor& descriptor = regions[i]->descriptor;
    const Entry& entry = by_id_.emplace(descriptor.id, regions[i]).first->second;
    bytes_ += descriptor.size;
    if (descriptor.name.empty()) {
      continue;
    }
    if (!by_name_.emplace(descriptor.name, &entry).second) {
      by_id_.erase(descriptor.id);
      bytes_ -= descriptor.size;
      for (const Entry& added : regions.first(i)) {
        erase(*added);
      }
      base::fail(ErrorCode::already_exists, "a region named ", base::quote(descriptor.name),
                 " is already exposed; close it first, or use another name");
    }
    if (!sorted_.empty()) {
      sorted_.emplace(descriptor.name, &entry);
    }
  }
}

void Catalog::remove(const ExposedRegion& region) {
  const base::Lock lock(mutex_);
  erase(region);
}

void Catalog::erase(const ExposedRegion& region) {
  if (by_id_.erase(region.descriptor.id) > 0) {
    bytes_ -= region.descriptor.size;
    by_name_.erase(region.descriptor.name);
    sorted_.erase(region.descriptor.name);
  }
}

std::vector<Catalog::Entry> Catalog::look_up(std::span<const wire::Open::Wanted> wanted) const {
  std::vector<Entry> entries;
  entries.reserve(wanted.size());
  for (const wire::Open::Wanted& region : wanted) {
    if (region.id == 0) {
      const auto found = by_name_.find(region.name);
      entries.push_back(found == by_name_.end() ? nullptr : *found->second);
    } else {
      const auto found = by_id_.find(region.id);
      entries.push_back(found == by_id_.end() ? nullptr : found->second);
    }
  }
  return entries;
}

std::vector<Catalog::Entry> Catalog::find(std::span<const wire::Open::Wanted> wanted) const {
  const base::Lock lock(mutex_);
  return look_up(wanted);
}

std::vector<Catalog::Entry> Catalog::try_find(std::span<const wire::Open::Wanted> wanted) const {
  if (!mutex_.try_lock()) {
    return {};
  }
  const base::Lock lock(mutex_, std::adopt_lock);
  return look_up(wanted);
}

std::vector<Catalog::Entry> Catalog::after(std::string_view name, std::size_t count) const {
  const base::Lock lock(mutex_);
  if (sorted_.empty()) {
    sorted_.insert(by_name_.begin(), by_name_.end());
  }
  std::vector<Entry> entries;
  for (auto next = sorted_.upper_bound(name); next != sorted_.end() && entries.size() < count;
       ++next) {
    entries.push_back(*next->second);
  }
  return entries;
}

std::pair<std::size_t, std::uint64_t> Catalog::totals() const {
  const base::Lock lock(mutex_);
  return {by_id_.size(), bytes_};
}

}  // namespace yonder::control

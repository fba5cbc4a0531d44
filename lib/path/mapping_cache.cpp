#include "path/mapping_cache.hpp"

#include <algorithm>

namespace yonder::path {
namespace {

constexpr Duration idle_lifetime = std::chrono::seconds(2);
constexpr std::size_t max_entries = 2048;

}  // namespace

std::shared_ptr<const std::byte> MappingCache::find(const Key& key, base::Time now) {
  for (CachedMapping& entry : entries_) {
    if (entry.size == key.size && entry.share.offset == key.offset &&
        entry.allocator == key.allocator && std::ranges::equal(entry.share.handle, key.handle)) {
      entry.last_used = now;
      return entry.data;
    }
  }
  return nullptr;
}

void MappingCache::add(const Key& key, std::shared_ptr<const std::byte> data, bool of_slot,
                       base::Time now) {
  if (entries_.size() == max_entries) {
    entries_.erase(entries_.begin());
  }
  entries_.push_back({key.allocator,
                      {{key.handle.begin(), key.handle.end()}, key.offset},
                      key.size,
                      std::move(data),
                      of_slot,
                      now});
}

base::Time MappingCache::expire(base::Time now) {
  std::erase_if(entries_, [&](const CachedMapping& entry) {
    return !entry.of_slot && now - entry.last_used >= idle_lifetime;
  });
  return entries_.empty() ? base::Time::max() : now + idle_lifetime;
}

}  // namespace yonder::path

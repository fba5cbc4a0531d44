#include "transfer/mapping_cache.hpp"

#include <algorithm>

namespace yonder::transfer {
namespace {

constexpr Duration idle_lifetime = std::chrono::seconds(2);
constexpr std::size_t max_entries = 2048;

}  // namespace

std::shared_ptr<const std::byte> MappingCache::get(memory::Allocator& allocator,
                                                   base::ByteView handle, std::uint64_t offset,
                                                   std::uint64_t size, base::Time now) {
  for (CachedMapping& entry : entries_) {
    const base::Bytes& known = entry.share.handle;
    if (entry.size == size && entry.share.offset == offset && entry.allocator == &allocator &&
        std::equal(known.begin(), known.end(), handle.begin(), handle.end())) {
      entry.last_used = now;
      return entry.data;
    }
  }
  CachedMapping entry{&allocator, {{handle.begin(), handle.end()}, offset}, size, nullptr, now};
  try {
    entry.data = allocator.map(entry.share, size);
  } catch (const Error& refusal) {
    throw Error(ErrorCode::fallback_refused, refusal.what());
  }
  if (entries_.size() == max_entries) {
    entries_.erase(entries_.begin());
  }
  return entries_.emplace_back(std::move(entry)).data;
}

base::Time MappingCache::expire(base::Time now) {
  std::erase_if(entries_,
                [&](const CachedMapping& entry) { return now - entry.last_used >= idle_lifetime; });
  return entries_.empty() ? base::Time::max() : now + idle_lifetime;
}

}  // namespace yonder::transfer

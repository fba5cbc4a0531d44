#include "fabric/mr_cache.hpp"

#include <algorithm>

namespace yonder::fabric {

std::optional<MrCache::Outcome> MrCache::find(const Registrar& registrar) const {
  if (range_.size == 0) {
    return Outcome();
  }
  if (const base::Reason& fallback_reason =
          registrar.unsupported_reason(memory::memory_of(range_.device).kind)) {
    return Outcome{nullptr, fallback_reason, ErrorCode::fabric_failure};
  }
  const base::Lock lock(mutex_);
  for (const CachedMr& entry : entries_) {
    if (entry.registrar.get() == &registrar) {
      return Outcome{entry.region.get(), entry.reason, entry.code};
    }
  }
  return std::nullopt;
}

MrCache::CachedMr MrCache::try_to_add(Registrar& registrar) const {
  CachedMr entry;
  entry.registrar = registrar.shared_from_this();
  try {
    entry.region = registrar.add(range_, use_);
  } catch (const Error& failure) {
    entry.reason = base::reason(failure.what());
    entry.code = failure.code();
  }
  return entry;
}

MrCache::Outcome MrCache::with(Registrar& registrar) {
  if (std::optional<Outcome> known = find(registrar)) {
    return std::move(*known);
  }
  const base::Lock one_at_a_time(adding_);
  if (std::optional<Outcome> known = find(registrar)) {
    return std::move(*known);
  }
  CachedMr entry = try_to_add(registrar);
  if (const auto make_room = make_room_.load();
      !entry.region && entry.code == ErrorCode::out_of_resources && make_room != nullptr) {
    make_room(range_.device);
    entry = try_to_add(registrar);
  }
  const base::Lock lock(mutex_);
  std::erase_if(entries_, [](const CachedMr& old) { return old.registrar->is_retired(); });
  const CachedMr& kept = entries_.emplace_back(std::move(entry));
  return {kept.region.get(), kept.reason, kept.code};
}

const Mr& MrCache::require(Registrar& registrar) {
  const Outcome outcome = with(registrar);
  if (outcome.region == nullptr) {
    const base::Lock lock(mutex_);
    std::erase_if(entries_, [](const CachedMr& entry) { return !entry.region; });
    throw Error(outcome.code, *outcome.reason);
  }
  return *outcome.region;
}

bool MrCache::has_region() const {
  const base::Lock lock(mutex_);
  return std::ranges::any_of(entries_,
                             [](const CachedMr& entry) { return entry.region != nullptr; });
}

bool MrCache::is_unused() const {
  const base::Lock lock(mutex_);
  return std::ranges::all_of(entries_,
                             [](const CachedMr& entry) { return entry.registrar->is_retired(); });
}

void MrCache::clear() {
  // Closing a region is slow, so the entries outlive the lock.
  std::vector<CachedMr> closing;
  const base::Lock lock(mutex_);
  closing.swap(entries_);
}

}  // namespace yonder::fabric

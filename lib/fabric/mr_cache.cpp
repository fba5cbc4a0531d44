#include "fabric/mr_cache.hpp"

namespace yonder::fabric {

MrCache::Outcome MrCache::with(Registrar& registrar) {
  if (range_.device != nullptr) {
    if (const base::Reason& fallback_reason =
            registrar.unsupported_reason(range_.device->memory().kind)) {
      return {nullptr, fallback_reason, ErrorCode::fabric_failure};
    }
  }
  const std::lock_guard lock(mutex_);
  for (const CachedMr& entry : entries_) {
    if (entry.registrar.get() == &registrar) {
      return {entry.region.get(), entry.reason, entry.code};
    }
  }
  std::erase_if(entries_, [](const CachedMr& entry) { return entry.registrar->closed(); });
  CachedMr entry;
  entry.registrar = registrar.shared_from_this();
  try {
    entry.region = registrar.add(range_, use_);
  } catch (const Error& failure) {
    entry.reason = base::reason(failure.what());
    entry.code = failure.code();
  }
  const CachedMr& kept = entries_.emplace_back(std::move(entry));
  return {kept.region.get(), kept.reason, kept.code};
}

const Mr& MrCache::require(Registrar& registrar) {
  const Outcome outcome = with(registrar);
  if (outcome.region == nullptr) {
    const std::lock_guard lock(mutex_);
    std::erase_if(entries_, [](const CachedMr& entry) { return !entry.region; });
    throw Error(outcome.code, *outcome.reason);
  }
  return *outcome.region;
}

void MrCache::clear() {
  const std::lock_guard lock(mutex_);
  entries_.clear();
}

}  // namespace yonder::fabric

#include "fabric/registrations.hpp"

namespace yonder::fabric {

Registrations::Outcome Registrations::with(Registrar& registrar) {
  if (range_.device != nullptr) {
    if (const base::Reason& obstacle = registrar.obstacle(range_.device->memory().kind)) {
      return {nullptr, obstacle, ErrorCode::fabric_failure};
    }
  }
  const std::lock_guard lock(mutex_);
  for (const Entry& entry : entries_) {
    if (entry.registrar.get() == &registrar) {
      return {entry.region.get(), entry.reason, entry.code};
    }
  }
  std::erase_if(entries_, [](const Entry& entry) { return entry.registrar->closed(); });
  Entry entry;
  entry.registrar = registrar.shared_from_this();
  try {
    entry.region = registrar.add(range_, use_);
  } catch (const Error& failure) {
    entry.reason = base::reason(failure.what());
    entry.code = failure.code();
  }
  const Entry& kept = entries_.emplace_back(std::move(entry));
  return {kept.region.get(), kept.reason, kept.code};
}

const Registered& Registrations::require(Registrar& registrar) {
  const Outcome outcome = with(registrar);
  if (outcome.region == nullptr) {
    const std::lock_guard lock(mutex_);
    std::erase_if(entries_, [](const Entry& entry) { return !entry.region; });
    throw Error(outcome.code, *outcome.reason);
  }
  return *outcome.region;
}

void Registrations::clear() {
  const std::lock_guard lock(mutex_);
  entries_.clear();
}

}  // namespace yonder::fabric

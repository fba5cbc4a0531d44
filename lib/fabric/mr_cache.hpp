#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/reason.hpp"
#include "fabric/registrar.hpp"

namespace yonder::fabric {

/// Keeps one range's registrations: one for each Registrar, made on first use. Thread-safe.
class MrCache {
 public:
  struct Outcome {
    const Mr* region = nullptr;  ///< Valid until the registrar closes or clear() is called.
    base::Reason reason;         ///< Why there is no region.
    ErrorCode code{};
  };

  MrCache(const Range& range, MrAccess use) : range_(range), use_(use) {}

  [[nodiscard]] const Range& range() const { return range_; }

  /// Returns the range's registration with `registrar`. A failure is cached too, because a provider
  /// can be slow to refuse.
  Outcome with(Registrar& registrar);
  /// Like with(), but throws a failure and does not cache it.
  const Mr& require(Registrar& registrar);
  void clear();

 private:
  struct CachedMr {
    std::shared_ptr<Registrar> registrar;
    std::unique_ptr<Mr> region;
    base::Reason reason;
    ErrorCode code{};
  };

  const Range range_;
  const MrAccess use_;
  std::mutex mutex_;
  std::vector<CachedMr> entries_;
};

}  // namespace yonder::fabric

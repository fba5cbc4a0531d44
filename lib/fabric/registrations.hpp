#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/reason.hpp"
#include "fabric/registrar.hpp"

namespace yonder::fabric {

/// One range's registrations: one for each Registrar that it met, made on first use. Thread-safe.
class Registrations {
 public:
  struct Outcome {
    const Registered* region = nullptr;  ///< Valid until the registrar closes, or clear().
    base::Reason reason;                 ///< Why there is no region.
    ErrorCode code{};
  };

  Registrations(const Range& range, Use use) : range_(range), use_(use) {}

  [[nodiscard]] const Range& range() const { return range_; }

  /// A failure is remembered, so that a slow refusal is not paid for again.
  Outcome with(Registrar& registrar);
  /// Throws the failure, and tries anew next time.
  const Registered& require(Registrar& registrar);
  void clear();

 private:
  struct Entry {
    std::shared_ptr<Registrar> registrar;
    std::unique_ptr<Registered> region;
    base::Reason reason;
    ErrorCode code{};
  };

  const Range range_;
  const Use use_;
  std::mutex mutex_;
  std::vector<Entry> entries_;
};

}  // namespace yonder::fabric

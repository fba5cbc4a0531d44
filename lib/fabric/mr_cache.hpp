#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "base/mutex.hpp"
#include "base/reason.hpp"
#include "fabric/registrar.hpp"

namespace yonder::fabric {

/// Keeps one range's registrations: one for each Registrar, made on first use. Thread-safe.
class MrCache {
 public:
  /// For an empty range, which libfabric does not register, there is neither a region nor a reason.
  struct Outcome {
    const Mr* region = nullptr;  ///< Valid until the registrar retires or clear() is called.
    base::Reason reason;         ///< Why there is no region.
    ErrorCode code{};
  };

  /// Closes registrations of that device's memory which no transfer is using.
  using MakeRoom = void (*)(const memory::Device* device);
  /// When resources run out, this function is called, and the registration is tried once more.
  static void make_room_with(MakeRoom make_room) { make_room_ = make_room; }

  MrCache(const Range& range, MrAccess use) : range_(range), use_(use) {}

  [[nodiscard]] const Range& range() const { return range_; }

  /// Returns what with() would, or nothing if with() would have to register. It never blocks.
  [[nodiscard]] std::optional<Outcome> find(const Registrar& registrar) const EXCLUDES(mutex_);
  /// Returns the range's registration with `registrar`. A failure is cached too, because a provider
  /// can be slow to refuse.
  Outcome with(Registrar& registrar) EXCLUDES(adding_, mutex_);
  /// Like with(), but throws a failure and does not cache it.
  const Mr& require(Registrar& registrar) EXCLUDES(adding_, mutex_);
  [[nodiscard]] bool has_region() const EXCLUDES(mutex_);
  /// Whether every registrar that it was used with has retired.
  [[nodiscard]] bool is_unused() const EXCLUDES(mutex_);
  void clear() EXCLUDES(mutex_);

 private:
  struct CachedMr {
    std::shared_ptr<Registrar> registrar;
    std::unique_ptr<Mr> region;
    base::Reason reason;
    ErrorCode code{};
  };

  [[nodiscard]] CachedMr try_to_add(Registrar& registrar) const;

  static inline std::atomic<MakeRoom> make_room_ = nullptr;

  const Range range_;
  const MrAccess use_;
  base::Mutex adding_;
  mutable base::Mutex mutex_;
  std::vector<CachedMr> entries_ GUARDED_BY(mutex_);
};

}  // namespace yonder::fabric

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/mutex.hpp"
#include "control/exposed_region.hpp"

namespace yonder::control {

void require_short_name(std::string_view name);

/// The regions that a context exposes. Thread-safe.
class Catalog {
 public:
  using Entry = std::shared_ptr<ExposedRegion>;

  /// Adds all of the regions, or throws and adds none.
  void add(std::span<const Entry> regions) EXCLUDES(mutex_);
  void remove(const ExposedRegion& region) EXCLUDES(mutex_);

  /// Returns an entry for each of `wanted`, which is null if there is no such region.
  [[nodiscard]] std::vector<Entry> find(std::span<const wire::Open::Wanted> wanted) const
      EXCLUDES(mutex_);
  /// Like find(), but returns no entries where it would have to wait for another thread.
  [[nodiscard]] std::vector<Entry> try_find(std::span<const wire::Open::Wanted> wanted) const
      EXCLUDES(mutex_);
  /// Returns the first `count` named regions that sort after `name`.
  [[nodiscard]] std::vector<Entry> after(std::string_view name, std::size_t count) const
      EXCLUDES(mutex_);
  /// Returns how many regions there are, and the sum of their sizes.
  [[nodiscard]] std::pair<std::size_t, std::uint64_t> totals() const EXCLUDES(mutex_);

 private:
  void erase(const ExposedRegion& region) REQUIRES(mutex_);
  [[nodiscard]] std::vector<Entry> look_up(std::span<const wire::Open::Wanted> wanted) const
      REQUIRES(mutex_);

  mutable base::Mutex mutex_;
  std::unordered_map<std::uint64_t, Entry> by_id_ GUARDED_BY(mutex_);
  std::unordered_map<std::string_view, const Entry*> by_name_ GUARDED_BY(mutex_);
  std::uint64_t bytes_ GUARDED_BY(mutex_) = 0;
  /// The names in order. The first list builds this, and it is kept up to date from then on.
  mutable std::map<std::string_view, const Entry*> sorted_ GUARDED_BY(mutex_);
};

}  // namespace yonder::control

#pragma once

#include <cstdint>
#include <iterator>
#include <map>
#include <utility>

#include "memory/range.hpp"

namespace yonder::path {

/// Finds a range that covers another, among ranges that may overlap or nest. It takes no lock.
template <typename Value>
class RangeIndex {
 public:
  struct Bounds {
    std::uintptr_t begin;
    std::uintptr_t end;

    /// A range comes before those that it covers.
    bool operator<(const Bounds& other) const {
      return std::pair(begin, other.end) < std::pair(other.begin, end);
    }
  };

  /// Equal ranges are counted, and share the value of the first. Returns that value.
  const Value& add(Bounds bounds, Value value) {
    const auto entry = all_.try_emplace(bounds, Counted{std::move(value)}).first;
    ++entry->second.count;
    offer(*entry);
    return entry->second.value;
  }

  void remove(Bounds bounds) {
    auto entry = all_.find(bounds);
    if (entry == all_.end() || --entry->second.count > 0) {
      return;
    }
    const auto outer = outermost_.find(bounds.begin);
    const bool was_outermost = outer != outermost_.end() && outer->second == &*entry;
    entry = all_.erase(entry);
    if (was_outermost) {
      outermost_.erase(outer);
      for (; entry != all_.end() && entry->first.begin < bounds.end; ++entry) {
        offer(*entry);
      }
    }
  }

  /// Returns null if no one range covers it.
  [[nodiscard]] const Value* find(Bounds bounds) const {
    const Entry* entry = covering(bounds);
    // An empty range at the end of another is not inside it.
    return entry != nullptr &&
                   (bounds.begin < entry->first.end || bounds.begin == entry->first.begin)
               ? &entry->second.value
               : nullptr;
  }

 private:
  struct Counted {
    Value value;
    std::uint64_t count = 0;
  };
  using Entry = std::pair<const Bounds, Counted>;

  [[nodiscard]] const Entry* covering(Bounds bounds) const {
    const auto after = outermost_.upper_bound(bounds.begin);
    const Entry* nearest = after != outermost_.begin() ? std::prev(after)->second : nullptr;
    return nearest != nullptr && bounds.end <= nearest->first.end ? nearest : nullptr;
  }

  void offer(const Entry& entry) {
    if (covering(entry.first) != nullptr) {
      return;
    }
    auto next = outermost_.lower_bound(entry.first.begin);
    while (next != outermost_.end() && next->second->first.end <= entry.first.end) {
      next = outermost_.erase(next);
    }
    outermost_.emplace_hint(next, entry.first.begin, &entry);
  }

  std::map<Bounds, Counted> all_;
  /// The ranges that no other covers. They end in the order in which they begin, so the nearest
  /// one reaches furthest.
  memory::ByAddress<const Entry*> outermost_;
};

}  // namespace yonder::path

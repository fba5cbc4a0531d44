#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <set>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/clock.hpp"
#include "fabric/mr_cache.hpp"
#include "peer/atomic.hpp"
#include "yonder/descriptor.hpp"

namespace yonder::peer {

class Session;

/// A region on the owner's side.
class ExposedRegion {
 public:
  /// Identifies one handle under which a peer has the region open, on one lane.
  struct Holder {
    /// The link keeps the session alive, and removes its holders before it closes.
    Session* session = nullptr;
    unsigned lane = 0;
    std::uint64_t handle = 0;

    friend auto operator<=>(const Holder&, const Holder&) = default;  // NOLINT(*-use-nullptr)
  };

  /// `storage`, if any, keeps a Buffer's memory alive.
  ExposedRegion(Descriptor description, const fabric::Range& range, std::shared_ptr<void> storage)
      : descriptor(std::move(description)),
        mr_cache(range, fabric::MrAccess::remote(descriptor.access)),
        storage_(std::move(storage)) {}

  [[nodiscard]] const fabric::Range& range() const { return mr_cache.range(); }
  /// Returns whether the memory might be mappable by a local peer: GPU memory, or a Buffer.
  [[nodiscard]] bool may_be_shared() const { return range().device != nullptr || storage_; }

  /// Returns false, and adds nothing, once the region has begun to close.
  bool add_holder(const Holder& holder);
  void remove_holder(const Holder& holder);

  /// Returns the old value.
  std::uint64_t apply(const Atomic& atomic) const;

  /// Asks all holders to release the region within `timeout`. Only the first call does anything.
  void begin_close(Duration timeout);
  /// Waits for the holders after begin_close(), and disconnects those that miss the timeout.
  void finish_close();

  /// The descriptor does not change once the region is in a Catalog.
  Descriptor descriptor;
  fabric::MrCache mr_cache;

 private:
  /// Runs `act(link, handle)` for each holder, with `lock` released.
  template <typename Act>
  void for_each_holder(std::unique_lock<std::mutex>& lock, Act act);

  std::shared_ptr<void> storage_;
  mutable std::mutex mutex_;
  std::condition_variable released_;
  std::set<Holder> holders_;
  bool closing_ = false;
  base::Time closing_since_;
  Duration timeout_{};
};

/// The regions that a context exposes. Thread-safe.
class Catalog {
 public:
  using Entry = std::shared_ptr<ExposedRegion>;

  /// Adds all of the regions, or throws and adds none.
  void add(std::span<const Entry> exposures);
  void remove(const ExposedRegion& exposure);

  /// These return null if there is no such region.
  [[nodiscard]] Entry find(std::string_view name) const;
  [[nodiscard]] Entry find(std::uint64_t id) const;
  /// Returns the first `count` named regions that sort after `name`.
  [[nodiscard]] std::vector<Entry> after(std::string_view name, std::size_t count) const;

 private:
  void erase(const ExposedRegion& exposure);

  mutable std::mutex mutex_;
  std::unordered_map<std::uint64_t, Entry> by_id_;
  std::unordered_map<std::string_view, const Entry*> by_name_;
  /// The regions in name order. This is built when a peer lists them, and cleared when they change.
  mutable std::vector<const Entry*> sorted_;
};

}  // namespace yonder::peer

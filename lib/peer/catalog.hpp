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
#include "fabric/registrations.hpp"
#include "peer/atomic.hpp"
#include "yonder/descriptor.hpp"

namespace yonder::peer {

class Session;

/// A region on the owner's side.
class Exposure {
 public:
  /// One opening of the region, on one lane of a peer.
  struct Holder {
    Session* session = nullptr;  ///< Kept alive by the link, which lets go before it ends.
    unsigned lane = 0;
    std::uint64_t handle = 0;

    friend auto operator<=>(const Holder&, const Holder&) = default;  // NOLINT(*-use-nullptr)
  };

  /// `storage`, if any, keeps a Buffer's memory alive.
  Exposure(Descriptor description, const fabric::Range& range, std::shared_ptr<void> storage)
      : descriptor(std::move(description)),
        registrations(range, fabric::Use::remote(descriptor.access)),
        storage_(std::move(storage)) {}

  [[nodiscard]] const fabric::Range& range() const { return registrations.range(); }
  /// Whether it is worth asking the memory's allocator to share it.
  [[nodiscard]] bool may_be_shared() const { return range().device != nullptr || storage_; }

  /// Returns false once closing has begun.
  bool add_holder(const Holder& holder);
  void remove_holder(const Holder& holder);

  /// Returns the old value.
  std::uint64_t apply(const Atomic& atomic) const;

  /// Asks all holders to let go within `patience`. Only the first call does anything.
  void begin_close(Duration patience);
  /// After begin_close(): waits for the holders, and cuts off those that are late.
  void finish_close();

  /// Does not change once the region is in a Catalog.
  Descriptor descriptor;
  fabric::Registrations registrations;

 private:
  /// Runs `act(link, handle)` for each holder. `lock` is open meanwhile.
  template <typename Act>
  void for_each_holder(std::unique_lock<std::mutex>& lock, Act act);

  std::shared_ptr<void> storage_;
  mutable std::mutex mutex_;
  std::condition_variable released_;
  std::set<Holder> holders_;
  bool closing_ = false;
  base::Time closing_since_;
  Duration patience_{};
};

/// The regions that a context exposes. Thread-safe.
class Catalog {
 public:
  using Entry = std::shared_ptr<Exposure>;

  /// Adds all, or throws and adds none.
  void add(std::span<const Entry> exposures);
  void remove(const Exposure& exposure);

  /// Null if there is none.
  [[nodiscard]] Entry find(std::string_view name) const;
  [[nodiscard]] Entry find(std::uint64_t id) const;
  /// The first `count` named regions that sort after `name`.
  [[nodiscard]] std::vector<Entry> after(std::string_view name, std::size_t count) const;

 private:
  void erase(const Exposure& exposure);

  mutable std::mutex mutex_;
  std::unordered_map<std::uint64_t, Entry> by_id_;
  std::unordered_map<std::string_view, const Entry*> by_name_;
  /// Made when a peer lists the regions, and dropped when they change.
  mutable std::vector<const Entry*> sorted_;
};

}  // namespace yonder::peer

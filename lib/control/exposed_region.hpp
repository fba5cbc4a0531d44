#pragma once

#include <cstdint>
#include <memory>
#include <set>

#include "base/clock.hpp"
#include "base/mutex.hpp"
#include "fabric/mr_cache.hpp"
#include "fabric/topology.hpp"
#include "wire/messages.hpp"

namespace yonder::control {

/// One lane of a peer that has regions open. Thread-safe.
class Holder : public std::enable_shared_from_this<Holder> {
 public:
  virtual ~Holder() = default;

  /// Asks the peer to let go of the region that it has open under that handle.
  virtual void revoke(std::uint64_t handle) = 0;
  /// Disconnects the peer.
  virtual void evict(const Error& why) = 0;
};

/// A region on the owner's side. Thread-safe.
class ExposedRegion {
 public:
  /// Keeps the region from finishing its close while a thread registers or shares it. It converts
  /// to false if the region has begun to close.
  class Use {
   public:
    explicit Use(ExposedRegion& region);
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use();

    explicit operator bool() const { return region_ != nullptr; }

   private:
    ExposedRegion* region_ = nullptr;
  };

  /// `storage`, if any, keeps a Buffer's memory alive.
  ExposedRegion(Descriptor description, const fabric::Range& range, std::shared_ptr<void> storage)
      : descriptor(std::move(description)),
        mr_cache(range, fabric::MrAccess::remote(descriptor.access)),
        bus_path(fabric::bus_path_of(range.device)),
        storage_(std::move(storage)),
        may_be_shared_(range.size > 0 && (range.device != nullptr || storage_)) {}

  [[nodiscard]] const fabric::Range& range() const { return mr_cache.range(); }

  /// Whether local_source() has an answer that it can give without blocking.
  [[nodiscard]] bool knows_local_source() const EXCLUDES(mutex_);
  /// Returns how a local peer reaches the region. The caller has a Use, or is a holder.
  wire::LocalSource local_source() EXCLUDES(mutex_);

  /// Returns false, and adds nothing, once the region has begun to close.
  bool add_holder(Holder& holder, std::uint64_t handle) EXCLUDES(mutex_);
  void remove_holder(Holder& holder, std::uint64_t handle) EXCLUDES(mutex_);

  /// Returns the old value. The owner's processor always does this: a NIC's atomics are not atomic
  /// with the processor's, nor with another NIC's.
  std::uint64_t apply(const wire::Atomic& atomic) const EXCLUDES(mutex_);

  /// Asks all holders to let go within `timeout`. Only the first call does anything.
  void begin_close(Duration timeout) EXCLUDES(mutex_);
  /// Waits for the holders after begin_close(), and disconnects those that miss the timeout.
  void finish_close() EXCLUDES(mutex_);

  /// The descriptor does not change once the region is in a Catalog.
  Descriptor descriptor;
  fabric::MrCache mr_cache;
  const std::string& bus_path;

 private:
  using Holding = std::pair<std::shared_ptr<Holder>, std::uint64_t>;

  [[nodiscard]] std::vector<Holding> holdings() const REQUIRES(mutex_);

  std::shared_ptr<void> storage_;
  const bool may_be_shared_;

  mutable base::Mutex mutex_;
  base::CondVar released_;
  std::set<std::pair<Holder*, std::uint64_t>> holders_ GUARDED_BY(mutex_);
  unsigned uses_ GUARDED_BY(mutex_) = 0;
  std::unique_ptr<const wire::LocalSource> shared_ GUARDED_BY(mutex_);
  bool closing_ GUARDED_BY(mutex_) = false;
  base::Time closing_since_ GUARDED_BY(mutex_);
  Duration timeout_ GUARDED_BY(mutex_){};
};

}  // namespace yonder::control

#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "base/clock.hpp"
#include "base/mutex.hpp"
#include "path/slot.hpp"

namespace yonder::path {

/// A context's slots, shared among its peers by credit. Thread-safe.
///
/// A peer gets a slot only while it holds fewer than are free, so those that hold many cannot take
/// the last ones. Its credit grows as it returns slots quickly, up to a sixth of the pool, and
/// shrinks as it returns them slowly. Starting transfers takes at most half of the pool: two peers
/// that spent all their slots on asking each other would have none left to answer with.
class StagingPool {
 public:
  class Claim;

  /// One peer's slots on one side.
  class Account {
   public:
    explicit Account(Side side) : side_(side) {}

   private:
    friend class StagingPool;
    const Side side_;
    std::size_t held_ = 0;
    std::size_t credit_ = 0;  ///< This is 0 until the first claim.
    std::vector<Claim*> waiting_;
  };

  /// One step's wish for a slot. It must be released before it is destroyed.
  class Claim {
   public:
    /// A slot that the same `lane` index has used is preferred, as it is warm and registered.
    /// `wake` is called, on any thread, when a claim that had to wait gets its slot.
    Claim(Account& account, unsigned lane, std::function<void()> wake)
        : account_(account), lane_(lane), wake_(std::move(wake)) {}

    [[nodiscard]] Slot* slot() const { return slot_.load(std::memory_order_acquire); }
    [[nodiscard]] bool is_made() const { return made_; }
    /// Returns when it got its slot.
    [[nodiscard]] base::Time since() const { return since_; }

   private:
    friend class StagingPool;
    Account& account_;
    const unsigned lane_;
    const std::function<void()> wake_;
    std::atomic<Slot*> slot_ = nullptr;
    bool made_ = false;
    base::Time since_;
  };

  StagingPool(std::uint64_t slot_size, std::uint64_t budget, unsigned lanes);

  /// Returns the claim's slot, or null while it has to wait.
  Slot* claim(Claim& claim, base::Time now) EXCLUDES(mutex_);
  /// Returns the slot, or ends the wait for one.
  void release(Claim& claim, base::Time now) noexcept EXCLUDES(mutex_);
  /// Gives up a slot that could not be equipped, and keeps the pool at its new size. Returns false
  /// if it was the only one.
  bool discard(Claim& claim, base::Time now) EXCLUDES(mutex_);
  /// Frees all slots. No claim may be left.
  void clear() EXCLUDES(mutex_);

  /// Returns how many slots one lane should ask for at once.
  [[nodiscard]] std::size_t lane_share() const { return lane_share_; }
  /// Whether some peer waits although it holds no slot.
  [[nodiscard]] bool starves_a_peer() const EXCLUDES(mutex_);
  [[nodiscard]] std::uint64_t allocated_bytes() const { return allocated_; }
  /// Returns the bytes of the slots that are held now, and how many claims wait for one.
  [[nodiscard]] std::pair<std::uint64_t, std::size_t> demand() const EXCLUDES(mutex_);

  /// These remember the devices on which the provider refuses slots.
  void note_no_gpu_slots(const memory::Device* device) EXCLUDES(mutex_);
  [[nodiscard]] bool has_gpu_slots(const memory::Device* device) const EXCLUDES(mutex_);

 private:
  struct FreeSlot {
    Slot* slot;
    Side side;
    unsigned lane;
  };

  [[nodiscard]] bool may_take(const Account& account) const REQUIRES(mutex_);
  void give(Claim& claim, base::Time now) REQUIRES(mutex_);
  void take_back(Claim& claim) REQUIRES(mutex_);
  void serve_waiting(base::Time now) REQUIRES(mutex_);

  const std::uint64_t slot_size_;
  const std::size_t full_capacity_;
  const std::size_t first_credit_;
  const std::size_t most_credit_;
  const std::size_t lane_share_;
  std::atomic<std::uint64_t> allocated_ = 0;

  mutable base::Mutex mutex_;
  std::size_t capacity_ GUARDED_BY(mutex_);
  std::vector<std::shared_ptr<Slot>> slots_ GUARDED_BY(mutex_);
  std::vector<FreeSlot> free_ GUARDED_BY(mutex_);
  std::size_t held_by_initiators_ GUARDED_BY(mutex_) = 0;
  /// The accounts with waiting claims, in the order of their turns.
  std::vector<Account*> waiting_ GUARDED_BY(mutex_);
  std::vector<const memory::Device*> without_gpu_slots_ GUARDED_BY(mutex_);
};

}  // namespace yonder::path

#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "fabric/mr_cache.hpp"
#include "memory/device.hpp"

namespace yonder::transfer {

/// GPU memory that a step passes through in place of a slot's host memory. Unlike some of the
/// application's buffers, it can always be registered and shared.
class Slab {
 public:
  Slab(memory::Device& device, std::uint64_t size, fabric::MrAccess use)
      : memory_(device.allocate(size)), mr_cache_({data(), size, &device}, use) {}

  [[nodiscard]] std::byte* data() const { return memory_.get(); }
  [[nodiscard]] const fabric::Range& range() const { return mr_cache_.range(); }
  [[nodiscard]] fabric::MrCache& mr_cache() { return mr_cache_; }
  const memory::Share& share();

 private:
  std::shared_ptr<std::byte> memory_;
  memory::Share share_;
  fabric::MrCache mr_cache_;
};

/// A staging buffer in host memory for one step, followed by room for the step's list of copies.
class Slot {
 public:
  static constexpr std::size_t max_pieces(std::uint64_t size) {
    return std::min<std::size_t>(size / 256, 4096);
  }
  static std::uint64_t footprint(std::uint64_t size);

  Slot(std::uint64_t size, fabric::MrAccess use);

  [[nodiscard]] std::byte* data() const { return memory_.get(); }
  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] std::span<memory::Copy> list() const;
  /// Returns the payload area as room for a longer list, for copies that bypass the slot.
  [[nodiscard]] std::span<memory::Copy> long_list() const;
  [[nodiscard]] fabric::MrCache& mr_cache() { return mr_cache_; }
  /// Returns a handle with which a local peer can map the slot.
  const memory::Share& share();
  void pin_for(memory::Device& device);
  /// Returns a slab that a local peer can map, or throws ErrorCode::fallback_refused.
  Slab& shared_slab(memory::Device& device);
  /// Returns the slot's slab on `device`, which is allocated on first use.
  Slab& slab(memory::Device& device);

 private:
  const std::uint64_t size_;
  const fabric::MrAccess use_;
  std::vector<std::unique_ptr<Slab>> slabs_;
  std::shared_ptr<std::byte> memory_;
  memory::Share share_;
  std::array<std::shared_ptr<void>, 4> pins_;
  fabric::MrCache mr_cache_;
};

/// One lane's slots for one direction. They are made as needed, up to a budget, and handed out in
/// the order in which links began to wait.
class SlotPool {
 public:
  SlotPool(std::uint64_t slot_size, std::uint64_t budget, fabric::MrAccess use,
           std::atomic<std::uint64_t>& allocated);
  SlotPool(const SlotPool&) = delete;
  SlotPool& operator=(const SlotPool&) = delete;
  ~SlotPool();

  /// Returns a slot that is pinned for `device` and registered with `registrar`, where those are
  /// given. If none is free it returns null, and `user` keeps its place in the queue until a later
  /// call succeeds or it withdraws.
  Slot* acquire(const void* user, memory::Device* device, fabric::Registrar* registrar);
  /// Returns the slot's slab on `device`, registered, or null if the provider cannot register one.
  Slab* registered_slab(Slot& slot, memory::Device* device, fabric::Registrar& registrar);
  void withdraw(const void* user) { std::erase(waiting_, user); }
  [[nodiscard]] bool has_waiters() const { return !waiting_.empty(); }
  void release(Slot* slot) { free_.push_back(slot); }

  /// Returns the most slots that one link should hold, so that a stalled peer leaves some for
  /// others.
  [[nodiscard]] std::size_t fair_share() const;

 private:
  Slot* take(memory::Device* device, fabric::Registrar* registrar);

  const std::uint64_t slot_size_;
  const std::size_t capacity_;
  const fabric::MrAccess use_;
  std::atomic<std::uint64_t>& allocated_;
  std::vector<std::unique_ptr<Slot>> slots_;
  std::vector<Slot*> free_;
  std::vector<const void*> waiting_;
  std::vector<const memory::Device*> without_slabs_;
  bool growth_failed_ = false;
};

}  // namespace yonder::transfer

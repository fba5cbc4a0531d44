#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "fabric/registrations.hpp"
#include "memory/device.hpp"

namespace yonder::transfer {

/// GPU memory that takes the place of a slot's payload. Unlike some of the application's buffers,
/// it can be registered and shared.
class Slab {
 public:
  Slab(memory::Device& device, std::uint64_t size, fabric::Use use)
      : memory_(device.allocate(size)), registrations_({data(), size, &device}, use) {}

  [[nodiscard]] std::byte* data() const { return memory_.get(); }
  [[nodiscard]] const fabric::Range& range() const { return registrations_.range(); }
  [[nodiscard]] fabric::Registrations& registrations() { return registrations_; }
  const memory::Share& share();

 private:
  std::shared_ptr<std::byte> memory_;
  memory::Share share_;
  fabric::Registrations registrations_;
};

/// Host memory that one step passes through, and room for its list of copies.
class Slot {
 public:
  static constexpr std::size_t max_pieces(std::uint64_t size) {
    return std::min<std::size_t>(size / 256, 4096);
  }
  static std::uint64_t footprint(std::uint64_t size);

  Slot(std::uint64_t size, fabric::Use use);

  [[nodiscard]] std::byte* data() const { return memory_.get(); }
  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] std::span<memory::Copy> list() const;
  /// For copies that do not pass through the slot, whose list may then take the payload's place.
  [[nodiscard]] std::span<memory::Copy> long_list() const;
  [[nodiscard]] fabric::Registrations& registrations() { return registrations_; }
  /// For a peer on the local path.
  const memory::Share& share();
  void pin_for(memory::Device& device);
  /// For a peer on the local path. Throws ErrorCode::fallback_refused if there can be none.
  Slab& shared_slab(memory::Device& device);
  /// Allocates it on first use.
  Slab& slab(memory::Device& device);

 private:
  const std::uint64_t size_;
  const fabric::Use use_;
  std::vector<std::unique_ptr<Slab>> slabs_;
  std::shared_ptr<std::byte> memory_;
  memory::Share share_;
  std::array<std::shared_ptr<void>, 4> pins_;
  fabric::Registrations registrations_;
};

/// One lane's slots for one direction. They are made as needed, up to a budget, and handed out in
/// the order in which links began to wait.
class SlotPool {
 public:
  SlotPool(std::uint64_t slot_size, std::uint64_t budget, fabric::Use use,
           std::atomic<std::uint64_t>& allocated);
  SlotPool(const SlotPool&) = delete;
  SlotPool& operator=(const SlotPool&) = delete;
  ~SlotPool();

  /// Pinned for `device` and registered with `registrar`, where given. Null if `user` must ask
  /// again; it then keeps its place until it succeeds or withdraws.
  Slot* acquire(const void* user, memory::Device* device, fabric::Registrar* registrar);
  /// The slot's slab on `device`, registered. Null if the provider takes none.
  Slab* registered_slab(Slot& slot, memory::Device* device, fabric::Registrar& registrar);
  void withdraw(const void* user) { std::erase(waiting_, user); }
  [[nodiscard]] bool has_waiters() const { return !waiting_.empty(); }
  void release(Slot* slot) { free_.push_back(slot); }

  /// The most that one link should hold, so that a stalled peer leaves some for the others.
  [[nodiscard]] std::size_t fair_share() const;

 private:
  Slot* take(memory::Device* device, fabric::Registrar* registrar);

  const std::uint64_t slot_size_;
  const std::size_t capacity_;
  const fabric::Use use_;
  std::atomic<std::uint64_t>& allocated_;
  std::vector<std::unique_ptr<Slot>> slots_;
  std::vector<Slot*> free_;
  std::vector<const void*> waiting_;
  std::vector<const memory::Device*> without_slabs_;
  bool growth_failed_ = false;
};

}  // namespace yonder::transfer

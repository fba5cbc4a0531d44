#include "transfer/slots.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"

namespace yonder::transfer {
namespace {

void equip(Slot& slot, memory::Device* device, fabric::Registrar* registrar) {
  if (device != nullptr) {
    slot.pin_for(*device);
  }
  if (registrar != nullptr) {
    slot.mr_cache().require(*registrar);
  }
}

}  // namespace

const memory::Share& Slab::share() {
  if (share_.handle.empty()) {
    share_ = range().device->share(data(), range().size);
  }
  return share_;
}

std::uint64_t Slot::footprint(std::uint64_t size) {
  static const auto page = static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
  return (size + max_pieces(size) * sizeof(memory::Copy) + page - 1) / page * page;
}

Slot::Slot(std::uint64_t size, fabric::MrAccess use)
    : size_(size),
      use_(use),
      memory_(memory::host().allocate(footprint(size))),
      mr_cache_({data(), size}, use) {}

std::span<memory::Copy> Slot::list() const {
  return {reinterpret_cast<memory::Copy*>(data() + size_), max_pieces(size_)};
}

std::span<memory::Copy> Slot::long_list() const {
  return {reinterpret_cast<memory::Copy*>(data()), size_ / sizeof(memory::Copy)};
}

const memory::Share& Slot::share() {
  if (share_.handle.empty()) {
    share_ = memory::host().share(data(), size_);
  }
  return share_;
}

void Slot::pin_for(memory::Device& device) {
  std::shared_ptr<void>& pin = pins_.at(static_cast<std::size_t>(device.memory().kind));
  if (!pin) {
    pin = device.pin(data(), footprint(size_));
  }
}

Slab& Slot::slab(memory::Device& device) {
  for (const auto& slab : slabs_) {
    if (slab->range().device == &device) {
      return *slab;
    }
  }
  return *slabs_.emplace_back(std::make_unique<Slab>(device, size_, use_));
}

Slab& Slot::shared_slab(memory::Device& device) {
  try {
    Slab& shared = slab(device);
    shared.share();
    return shared;
  } catch (const Error& refusal) {
    throw Error(ErrorCode::fallback_refused, refusal.what());
  }
}

SlotPool::SlotPool(std::uint64_t slot_size, std::uint64_t budget, fabric::MrAccess use,
                   std::atomic<std::uint64_t>& allocated)
    : slot_size_(slot_size),
      capacity_(std::max<std::uint64_t>(budget / Slot::footprint(slot_size), 1)),
      use_(use),
      allocated_(allocated) {}

SlotPool::~SlotPool() { allocated_ -= slots_.size() * Slot::footprint(slot_size_); }

std::size_t SlotPool::fair_share() const {
  return std::clamp<std::size_t>((capacity_ + 2) / 3, 2, 8);
}

Slot* SlotPool::acquire(const void* user, memory::Device* device, fabric::Registrar* registrar) {
  const auto position = std::find(waiting_.begin(), waiting_.end(), user);
  const auto ahead = static_cast<std::size_t>(position - waiting_.begin());
  const std::size_t available = free_.size() + capacity_ - slots_.size();
  Slot* slot = ahead < available ? take(device, registrar) : nullptr;
  if (slot == nullptr && position == waiting_.end()) {
    waiting_.push_back(user);
  } else if (slot != nullptr && position != waiting_.end()) {
    waiting_.erase(position);
  }
  return slot;
}

Slab* SlotPool::registered_slab(Slot& slot, memory::Device* device, fabric::Registrar& registrar) {
  if (device == nullptr || registrar.unsupported_reason(device->memory().kind) ||
      std::find(without_slabs_.begin(), without_slabs_.end(), device) != without_slabs_.end()) {
    return nullptr;
  }
  try {
    Slab& slab = slot.slab(*device);
    slab.mr_cache().require(registrar);
    return &slab;
  } catch (const Error&) {
    without_slabs_.push_back(device);
    return nullptr;
  }
}

Slot* SlotPool::take(memory::Device* device, fabric::Registrar* registrar) {
  if (!free_.empty()) {
    // The last one used is the one most likely to be in the cache.
    Slot* slot = free_.back();
    equip(*slot, device, registrar);
    free_.pop_back();
    return slot;
  }
  if (growth_failed_) {
    return nullptr;
  }
  try {
    auto slot = std::make_unique<Slot>(slot_size_, use_);
    equip(*slot, device, registrar);
    free_.reserve(capacity_);
    allocated_ += Slot::footprint(slot_size_);
    return slots_.emplace_back(std::move(slot)).get();
  } catch (const Error&) {
    if (slots_.empty()) {
      throw;
    }
    // Under a low memlock limit, fewer slots still get the bytes there.
    growth_failed_ = true;
    return nullptr;
  }
}

}  // namespace yonder::transfer

#include "path/slot.hpp"

#include "base/error.hpp"
#include "memory/range.hpp"

namespace yonder::path {
namespace {

std::size_t kind_of(const memory::Device& device) {
  return static_cast<std::size_t>(device.memory().kind);
}

}  // namespace

StagingMemory::StagingMemory(memory::Device* device, std::uint64_t size, std::uint64_t footprint)
    : memory_((device != nullptr ? *device : memory::host()).allocate(footprint)),
      local_({data(), size, device}, fabric::MrAccess::local()),
      remote_(range(), fabric::MrAccess::remote(Access::read_write)) {}

const fabric::Mr* StagingMemory::registration(Side side, const fabric::Registrar& registrar) {
  const auto outcome = mr_cache(side).find(registrar);
  return outcome ? outcome->region : nullptr;
}

void StagingMemory::make_share() {
  if (share_.handle.empty()) {
    share_ =
        (range().device != nullptr ? *range().device : memory::host()).share(data(), range().size);
  }
}

std::uint64_t Slot::footprint(std::uint64_t size) {
  return memory::round_up(size + max_pieces(size) * sizeof(memory::Copy), memory::page_size());
}

std::span<memory::Copy> Slot::list() const {
  return {reinterpret_cast<memory::Copy*>(data() + size_), max_pieces(size_)};
}

std::span<memory::Copy> Slot::long_list() const {
  return {reinterpret_cast<memory::Copy*>(data()), size_ / sizeof(memory::Copy)};
}

StagingMemory* Slot::part_on(const memory::Device* device) const {
  const auto found =
      std::ranges::find(gpu_parts_, device, [](const auto& part) { return part->range().device; });
  return found == gpu_parts_.end() ? nullptr : found->get();
}

StagingMemory* Slot::find(Side side, const SlotNeeds& needs) const {
  StagingMemory* payload = needs.on_gpu ? part_on(needs.device) : host_.get();
  const bool equipped =
      payload != nullptr && (needs.device == nullptr || pins_.at(kind_of(*needs.device))) &&
      (!needs.shared || !payload->share().handle.empty()) &&
      (needs.registrar == nullptr || payload->registration(side, *needs.registrar) != nullptr);
  return equipped ? payload : nullptr;
}

void Slot::equip(Side side, const SlotNeeds& needs) {
  if (!host_) {
    host_ = std::make_unique<StagingMemory>(nullptr, size_, footprint(size_));
  }
  if (needs.device != nullptr && !pins_.at(kind_of(*needs.device))) {
    pins_.at(kind_of(*needs.device)) = needs.device->pin(data(), footprint(size_));
  }
  const auto offer = [&](StagingMemory& payload) {
    if (needs.shared) {
      payload.make_share();
    }
    if (needs.registrar != nullptr) {
      payload.mr_cache(side).require(*needs.registrar);
    }
  };
  if (!needs.on_gpu) {
    return offer(*host_);
  }
  try {
    if (part_on(needs.device) == nullptr) {
      gpu_parts_.push_back(std::make_unique<StagingMemory>(needs.device, size_, size_));
    }
    offer(*part_on(needs.device));
  } catch (const Error& refusal) {
    throw Error(ErrorCode::fallback_refused, refusal.what());
  }
}

}  // namespace yonder::path

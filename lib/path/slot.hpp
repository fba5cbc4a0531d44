#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "fabric/mr_cache.hpp"
#include "memory/device.hpp"

namespace yonder::path {

/// Which half of a step this process runs.
enum class Side : std::uint8_t { initiator = 0, owner = 1 };

/// Memory of Yonder's own that steps copy through. Unlike some of the application's buffers, it can
/// always be registered and shared.
class StagingMemory {
 public:
  /// Allocates `footprint` bytes on `device`, or on the host, of which `size` carry payload.
  StagingMemory(memory::Device* device, std::uint64_t size, std::uint64_t footprint);

  [[nodiscard]] std::byte* data() const { return memory_.get(); }
  [[nodiscard]] const fabric::Range& range() const { return local_.range(); }
  /// Only the owner's registrations give peers access.
  [[nodiscard]] fabric::MrCache& mr_cache(Side side) {
    return side == Side::owner ? remote_ : local_;
  }
  /// Returns null unless it has been registered.
  [[nodiscard]] const fabric::Mr* registration(Side side, const fabric::Registrar& registrar);
  /// The handle is empty until make_share().
  [[nodiscard]] const memory::Share& share() const { return share_; }
  void make_share();

 private:
  std::shared_ptr<std::byte> memory_;
  memory::Share share_;
  fabric::MrCache local_;
  fabric::MrCache remote_;
};

/// What a step needs of its slot.
struct SlotNeeds {
  memory::Device* device = nullptr;  ///< The slot is pinned for this device.
  fabric::Registrar* registrar = nullptr;
  bool shared = false;  ///< A local peer maps it.
  /// The bytes pass through the slot's part on the device, which is then registered or shared.
  bool on_gpu = false;
};

/// The staging memory of one step: host memory for the payload, then room for a list of copies, and
/// a part on each GPU that has needed one. One thread at a time uses it.
class Slot {
 public:
  static constexpr std::size_t max_pieces(std::uint64_t size) {
    return std::min<std::size_t>(size / 256, 4096);
  }
  static std::uint64_t footprint(std::uint64_t size);

  /// This allocates nothing yet.
  explicit Slot(std::uint64_t size) : size_(size) {}

  /// Returns the memory that the payload passes through, or null if equip() has to run first.
  [[nodiscard]] StagingMemory* find(Side side, const SlotNeeds& needs) const;
  /// Allocates, pins, registers and shares, all of which can block. If the trouble is with the part
  /// on the GPU, it throws ErrorCode::fallback_refused.
  void equip(Side side, const SlotNeeds& needs);

  // These need an equipped slot.
  [[nodiscard]] std::byte* data() const { return host_->data(); }
  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] std::span<memory::Copy> list() const;
  /// Returns the payload area as room for a longer list, for copies that bypass the slot.
  [[nodiscard]] std::span<memory::Copy> long_list() const;

 private:
  [[nodiscard]] StagingMemory* part_on(const memory::Device* device) const;

  const std::uint64_t size_;
  std::vector<std::unique_ptr<StagingMemory>> gpu_parts_;
  std::unique_ptr<StagingMemory> host_;
  std::array<std::shared_ptr<void>, 4> pins_;  ///< By kind of memory.
};

}  // namespace yonder::path

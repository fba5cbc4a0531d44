#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "fabric/registrations.hpp"
#include "memory/device.hpp"
#include "yonder/span.hpp"

namespace yonder::transfer {

/// Local memory whose registrations are kept: a Buffer, or the range of a Registration. Transfers
/// find it by address, in whichever context they run.
class Block {
 public:
  static std::shared_ptr<Block> allocate(std::uint64_t size, Memory memory);
  /// The block that already covers `memory`, or a new one that does not own it.
  static std::shared_ptr<Block> adopt(Span memory);
  /// Null unless one block covers all of `memory`.
  static std::shared_ptr<Block> find(ConstSpan memory);

  Block(const fabric::Range& range, std::shared_ptr<std::byte> storage)
      : registrations(range, fabric::Use::local()), storage_(std::move(storage)) {}
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block();

  [[nodiscard]] const fabric::Range& range() const { return registrations.range(); }
  [[nodiscard]] bool owns_memory() const { return storage_ != nullptr; }
  /// Registers it now, if that provider will want it.
  void prepare(fabric::Registrar& registrar);
  /// Throws if it cannot be shared.
  const memory::Share& share();

  fabric::Registrations registrations;

 private:
  static std::shared_ptr<Block> publish(std::shared_ptr<Block> block);

  std::shared_ptr<std::byte> storage_;
  std::mutex share_mutex_;
  std::optional<memory::Share> share_;
};

inline Memory memory_of(const memory::Device* device) {
  return device != nullptr ? device->memory() : Memory::host();
}

/// The local memory of some pieces.
struct Place {
  /// Throws unless `memory` could be real memory.
  static Place of(ConstSpan memory);

  fabric::Range range;           ///< The block's, if there is one.
  std::shared_ptr<Block> block;  ///< Without one, each step registers its own part.
};

/// Throws unless all of a host range is mapped.
void require_mapped(const fabric::Range& range);

}  // namespace yonder::transfer

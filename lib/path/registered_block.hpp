#pragma once

#include <memory>
#include <optional>

#include "base/mutex.hpp"
#include "fabric/mr_cache.hpp"
#include "memory/device.hpp"
#include "yonder/span.hpp"

namespace yonder::path {

/// Local memory whose registrations are kept: a Buffer, or the range of a Registration. Transfers
/// find it by address, in whichever context they run.
class RegisteredBlock {
 public:
  static std::shared_ptr<RegisteredBlock> allocate(std::uint64_t size, Memory memory);
  /// Returns the block that already covers `memory`, or a new block that does not own the memory.
  static std::shared_ptr<RegisteredBlock> adopt(Span memory);
  /// Returns the block that covers all of `memory`, or null.
  static std::shared_ptr<RegisteredBlock> find(ConstSpan memory);

  RegisteredBlock(const fabric::Range& range, std::shared_ptr<std::byte> storage)
      : mr_cache(range, fabric::MrAccess::local()), storage_(std::move(storage)) {}
  RegisteredBlock(const RegisteredBlock&) = delete;
  RegisteredBlock& operator=(const RegisteredBlock&) = delete;
  ~RegisteredBlock();

  [[nodiscard]] const fabric::Range& range() const { return mr_cache.range(); }
  [[nodiscard]] bool owns_memory() const { return storage_ != nullptr; }
  /// Registers the block now, if the registrar's provider needs local buffers to be registered.
  void prepare(fabric::Registrar& registrar);
  /// Returns a handle with which a local peer can map the block. Throws if there can be none.
  const memory::Share& share();

  fabric::MrCache mr_cache;

 private:
  static std::shared_ptr<RegisteredBlock> publish(std::shared_ptr<RegisteredBlock> block);

  std::shared_ptr<std::byte> storage_;
  base::Mutex share_mutex_;
  std::optional<memory::Share> share_ GUARDED_BY(share_mutex_);
};

/// This process's memory for some of a transfer's pieces.
struct LocalBuffer {
  /// Finds the block and the device of `memory`. Throws if the range is null or wraps around.
  static LocalBuffer of(ConstSpan memory);

  fabric::Range range;  ///< The whole block if there is one, and otherwise the caller's range.
  /// If this is null, each step registers the part that it moves.
  std::shared_ptr<RegisteredBlock> block;
};

/// Throws unless all of a host range is mapped.
void require_mapped(const fabric::Range& range);

}  // namespace yonder::path

#pragma once

#include <cstdint>
#include <memory>

#include "yonder/descriptor.hpp"
#include "yonder/export.hpp"
#include "yonder/options.hpp"
#include "yonder/span.hpp"
#include "yonder/transfer.hpp"

namespace yonder {

/// Memory that this process exposes. Peers reach it without any further call by the owner.
class YONDER_API Region {
 public:
  Region() noexcept = default;
  Region(Region&&) noexcept = default;
  Region& operator=(Region&& other) noexcept;
  /// Closes the region.
  ~Region();

  /// Its keys are those of the provider that this context prefers. A peer gets the ones for its own
  /// connection when it opens the region.
  [[nodiscard]] const Descriptor& descriptor() const;

  /// Revokes the region. Afterwards no peer reads or changes the memory, and it may be freed. A
  /// peer that does not let go within ContextOptions::close_timeout is disconnected.
  void close() noexcept;

 private:
  friend struct Internal;
  std::shared_ptr<void> state_;
};

/// A peer's region, opened. It keeps the connection to that peer alive.
class YONDER_API RemoteRegion {
 public:
  RemoteRegion() noexcept = default;
  RemoteRegion(RemoteRegion&&) noexcept = default;
  RemoteRegion& operator=(RemoteRegion&&) noexcept = default;

  [[nodiscard]] const Descriptor& descriptor() const;
  [[nodiscard]] std::uint64_t size() const { return descriptor().size; }

  /// Starts to fill `to`, which may be any host or GPU memory, from `offset` on. `to` must stay
  /// allocated, and unused by the caller and its kernels, until the transfer ends.
  [[nodiscard]] Transfer read(std::uint64_t offset, Span to,
                              const TransferOptions& options = {}) const;
  /// Starts to copy `from` to `offset`. Kernels that produce `from` must have finished, and it must
  /// stay allocated and unchanged until the transfer ends.
  [[nodiscard]] Transfer write(std::uint64_t offset, ConstSpan from,
                               const TransferOptions& options = {}) const;

 private:
  friend struct Internal;
  std::shared_ptr<void> state_;
};

}  // namespace yonder

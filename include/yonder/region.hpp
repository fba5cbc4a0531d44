#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "yonder/descriptor.hpp"
#include "yonder/export.hpp"
#include "yonder/future.hpp"
#include "yonder/layout.hpp"
#include "yonder/options.hpp"
#include "yonder/span.hpp"
#include "yonder/transfer.hpp"

namespace yonder {

/// Memory that this process exposes, from Context::expose. Peers can reach it until the Region is
/// closed or destroyed, without any further call by the owner.
class YONDER_API Region {
 public:
  Region() noexcept = default;
  Region(Region&&) noexcept = default;
  /// Closes this region, and takes over `other`.
  Region& operator=(Region&& other) noexcept;
  /// Closes the region, as close() does.
  ~Region();

  /// Returns the descriptor with which peers can open this region. The key in it is for the
  /// provider that this context prefers. A peer gets the key for its own connection when it opens
  /// the region.
  [[nodiscard]] const Descriptor& descriptor() const;

  /// Does RemoteRegion::fetch_add on the owner's side, atomically with respect to all peers.
  std::uint64_t fetch_add(std::uint64_t offset, std::uint64_t value) const;
  /// Does RemoteRegion::exchange on the owner's side.
  std::uint64_t exchange(std::uint64_t offset, std::uint64_t value) const;
  /// Does RemoteRegion::compare_exchange on the owner's side.
  std::uint64_t compare_exchange(std::uint64_t offset, std::uint64_t expected,
                                 std::uint64_t value) const;

  /// Ends all access by peers. Once it has returned, no peer reads or changes the memory, and you
  /// may free it. The call waits until each peer has stopped using the region, and disconnects a
  /// peer that has not done so within ContextOptions::close_timeout.
  void close() noexcept;
  /// Tells peers to stop using the region, and does not wait. They may still use the memory until
  /// close() has returned. Each close() waits for a round trip, so to close many regions quickly,
  /// first call this on all of them.
  void begin_close() noexcept;

 private:
  friend struct Internal;
  std::shared_ptr<void> state_;
};

/// The result of RemoteRegion::map: a pointer to a peer's region, or the reason why there is no
/// such pointer.
///
/// The pointer is safe to use for as long as this object lives. Once the region is closed or its
/// owner is gone, loads give unspecified values. From then on, stores to host memory reach nobody,
/// but stores to GPU memory can still reach the owner's allocation.
class YONDER_API Mapping {
 public:
  Mapping() noexcept = default;
  Mapping(Mapping&&) noexcept = default;
  Mapping& operator=(Mapping&&) noexcept = default;

  /// Returns whether the region was mapped.
  explicit operator bool() const noexcept { return data() != nullptr; }
  /// Returns the pointer, or null if there is no mapping. For GPU memory, only kernels can use it.
  [[nodiscard]] std::byte* data() const noexcept;
  /// Returns the region's length in bytes, or 0 if there is no mapping.
  [[nodiscard]] std::uint64_t size() const noexcept;
  /// Returns why there is no mapping, or an empty string if there is one.
  [[nodiscard]] const std::string& reason() const;

 private:
  friend struct Internal;
  std::shared_ptr<void> state_;
};

/// A peer's region that this process has opened with Peer::open, and can read or write. It keeps
/// the connection to that peer open.
class YONDER_API RemoteRegion {
 public:
  RemoteRegion() noexcept = default;
  RemoteRegion(RemoteRegion&&) noexcept = default;
  RemoteRegion& operator=(RemoteRegion&&) noexcept = default;

  /// Returns the region's name, size, rights and metadata. It waits while the region is still being
  /// opened.
  [[nodiscard]] const Descriptor& descriptor() const;
  /// Returns the region's length in bytes.
  [[nodiscard]] std::uint64_t size() const { return descriptor().size; }
  /// Returns whether the owner has closed the region, or the connection has ended.
  [[nodiscard]] bool closed() const;

  /// Starts to copy the region's bytes from `offset` on into all of `to`, and returns without
  /// waiting for them. `to` may be any host or GPU memory. Until the transfer has ended, `to` must
  /// stay allocated, and neither the caller nor its kernels may use it.
  [[nodiscard]] Transfer read(std::uint64_t offset, Span to,
                              const TransferOptions& options = {}) const;
  /// Starts to copy all of `from` into the region at `offset`, and returns without waiting for
  /// that. Until the transfer has ended, `from` must stay allocated and unchanged. Kernels that
  /// produce `from` must have finished, or be in the stream TransferOptions::after.
  [[nodiscard]] Transfer write(std::uint64_t offset, ConstSpan from,
                               const TransferOptions& options = {}) const;
  /// Starts to copy the array `there` in the region into the array `here` in `to`. The two layouts
  /// must match, and the rules of the other read() apply. It waits while the region is still being
  /// opened.
  [[nodiscard]] Transfer read(const ArrayLayout& there, Span to, const ArrayLayout& here,
                              const TransferOptions& options = {}) const;
  /// Starts to copy the array `here` in `from` into the array `there` in the region. The two
  /// layouts must match, and the rules of the other write() apply. It waits while the region is
  /// still being opened.
  [[nodiscard]] Transfer write(const ArrayLayout& there, ConstSpan from, const ArrayLayout& here,
                               const TransferOptions& options = {}) const;

  /// Maps the region into this process, for plain loads and stores. That works only if the owner is
  /// on the local path and its memory can be shared; otherwise Mapping::reason says why not.
  /// docs/mapping.md lists the cases.
  ///
  /// A store to a read-only region faults in host memory, but a GPU has no such guard. GPU memory
  /// is mapped for the kernels of `gpu`, by default the GPU that the calling thread has selected.
  [[nodiscard]] Mapping map(std::optional<Memory> gpu = {}) const;

  /// Adds `value` to the 64-bit word at the byte `offset`, and returns the word's old value.
  ///
  /// The change is atomic among all peers and the owner's own Region calls. The region must be host
  /// memory with Access::read_write, and the word's address must be a multiple of 8. If the call
  /// throws ErrorCode::timed_out or ErrorCode::disconnected, the change may or may not happen.
  std::uint64_t fetch_add(std::uint64_t offset, std::uint64_t value) const;
  /// Stores `value` in the word, and returns the old value. The rules of fetch_add() apply.
  std::uint64_t exchange(std::uint64_t offset, std::uint64_t value) const;
  /// Stores `value` in the word if that equals `expected`, and returns the old value in either
  /// case. The rules of fetch_add() apply.
  std::uint64_t compare_exchange(std::uint64_t offset, std::uint64_t expected,
                                 std::uint64_t value) const;
  /// Like fetch_add(), but returns at once. One peer's atomics are applied in the order of the
  /// calls.
  [[nodiscard]] Future<std::uint64_t> fetch_add_async(std::uint64_t offset,
                                                      std::uint64_t value) const;
  /// Like exchange(), but returns at once.
  [[nodiscard]] Future<std::uint64_t> exchange_async(std::uint64_t offset,
                                                     std::uint64_t value) const;
  /// Like compare_exchange(), but returns at once.
  [[nodiscard]] Future<std::uint64_t> compare_exchange_async(std::uint64_t offset,
                                                             std::uint64_t expected,
                                                             std::uint64_t value) const;

 private:
  friend struct Internal;
  std::shared_ptr<void> state_;
};

}  // namespace yonder

#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "yonder/batch.hpp"
#include "yonder/counters.hpp"
#include "yonder/descriptor.hpp"
#include "yonder/export.hpp"
#include "yonder/future.hpp"
#include "yonder/options.hpp"
#include "yonder/region.hpp"
#include "yonder/transfer.hpp"

namespace yonder {

/// A connection to another Context. Each end can open the other's regions. One from
/// Context::connect closes when this handle, and every RemoteRegion, Batch and running Transfer
/// that came from it, are gone. One from Context::accept stays open until the other end closes it.
class YONDER_API Peer {
 public:
  Peer() noexcept = default;
  Peer(Peer&&) noexcept = default;
  Peer& operator=(Peer&&) noexcept = default;

  [[nodiscard]] RemoteRegion open(std::string_view name) const;
  [[nodiscard]] RemoteRegion open(const Descriptor& descriptor) const;
  /// Opens all of them, in the order given and in one round trip, or throws and opens none.
  [[nodiscard]] std::vector<RemoteRegion> open_all(std::span<const std::string> names) const;
  [[nodiscard]] std::vector<RemoteRegion> open_all(std::span<const Descriptor> descriptors) const;
  /// The peer's named regions, sorted by name.
  [[nodiscard]] std::vector<Descriptor> list() const;

  /// Like the five above, but these return at once. They work on a peer that is still connecting.
  [[nodiscard]] Future<RemoteRegion> open_async(std::string_view name) const;
  [[nodiscard]] Future<RemoteRegion> open_async(const Descriptor& descriptor) const;
  [[nodiscard]] Future<std::vector<RemoteRegion>> open_all_async(
      std::span<const std::string> names) const;
  [[nodiscard]] Future<std::vector<RemoteRegion>> open_all_async(
      std::span<const Descriptor> descriptors) const;
  [[nodiscard]] Future<std::vector<Descriptor>> list_async() const;

  /// Move a whole batch, under the rules of RemoteRegion::read and RemoteRegion::write.
  [[nodiscard]] Transfer read(const Batch& batch, const TransferOptions& options = {}) const;
  [[nodiscard]] Transfer write(const Batch& batch, const TransferOptions& options = {}) const;

  /// Sends a notification without data. Those sent in this way arrive in the order of the calls.
  [[nodiscard]] Transfer notify(std::string_view message,
                                const TransferOptions& options = {}) const;

  /// The other end, as "HOST:PORT". While it is connecting, this is the address that was given.
  [[nodiscard]] const std::string& address() const;
  /// The provider that both ends agreed on, such as "verbs" or "tcp;ofi_rxm".
  [[nodiscard]] const std::string& provider() const;
  /// The other end's Context::identity. It is the same on every connection to that context, and
  /// differs after a restart. A peer of release 0.1 has a new one on each connection.
  [[nodiscard]] std::uint64_t identity() const;
  /// This is false while it is still connecting, and once the connection has ended.
  [[nodiscard]] bool connected() const;
  [[nodiscard]] Counters counters() const;
  /// Asks the other end for its Context::metrics.
  [[nodiscard]] std::string metrics() const;
  [[nodiscard]] Future<std::string> metrics_async() const;

  /// Returns whether the connection ended within `patience`.
  [[nodiscard]] bool wait_for_disconnect(Duration patience) const;
  /// Ends the connection now. Its transfers, in both directions, fail.
  void disconnect() const;

 private:
  friend struct Internal;
  std::shared_ptr<void> state_;
};

/// What a peer sent with Peer::notify or TransferOptions::notify.
struct Notification {
  Peer sender{};  ///< It does not keep the connection open.
  std::string message{};
};

}  // namespace yonder

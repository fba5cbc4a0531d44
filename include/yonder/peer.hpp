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

/// A connection to another Context. Each end can open the other end's regions.
///
/// A connection from Context::connect closes when its Peer, and every RemoteRegion, Batch and
/// running Transfer that came from that Peer, are gone. Destroying a Peer from Context::accept does
/// not close the connection.
class YONDER_API Peer {
 public:
  Peer() noexcept = default;
  Peer(Peer&&) noexcept = default;
  Peer& operator=(Peer&&) noexcept = default;

  /// Opens the region that the peer exposes under `name`, and waits for the peer's answer. Throws
  /// ErrorCode::not_found if there is no such region.
  [[nodiscard]] RemoteRegion open(std::string_view name) const;
  /// Opens the region that `descriptor` identifies. Throws ErrorCode::region_closed if that region
  /// has been closed or is not this peer's.
  [[nodiscard]] RemoteRegion open(const Descriptor& descriptor) const;
  /// Opens several regions by name, and returns them in the same order. That takes one round trip
  /// for each 2,048 regions. If it throws, it opens none.
  [[nodiscard]] std::vector<RemoteRegion> open_all(std::span<const std::string> names) const;
  /// Opens several regions by their descriptors, in the same way.
  [[nodiscard]] std::vector<RemoteRegion> open_all(std::span<const Descriptor> descriptors) const;
  /// Asks the peer for the descriptors of its named regions, and returns them sorted by name.
  [[nodiscard]] std::vector<Descriptor> list() const;

  /// Like open(), but returns at once. Every `_async` call works on a peer that is still
  /// connecting.
  [[nodiscard]] Future<RemoteRegion> open_async(std::string_view name) const;
  /// Like open() with a descriptor, but returns at once.
  [[nodiscard]] Future<RemoteRegion> open_async(const Descriptor& descriptor) const;
  /// Like open_all(), but returns at once.
  [[nodiscard]] Future<std::vector<RemoteRegion>> open_all_async(
      std::span<const std::string> names) const;
  /// Like open_all() with descriptors, but returns at once.
  [[nodiscard]] Future<std::vector<RemoteRegion>> open_all_async(
      std::span<const Descriptor> descriptors) const;
  /// Like list(), but returns at once.
  [[nodiscard]] Future<std::vector<Descriptor>> list_async() const;

  /// Starts to copy each piece of `batch` from the peer into local memory. The rules of
  /// RemoteRegion::read apply.
  [[nodiscard]] Transfer read(const Batch& batch, const TransferOptions& options = {}) const;
  /// Starts to copy each piece of `batch` from local memory to the peer. The rules of
  /// RemoteRegion::write apply.
  [[nodiscard]] Transfer write(const Batch& batch, const TransferOptions& options = {}) const;

  /// Starts to send a notification of up to 1 MiB, without a read or a write. The result is done
  /// once the peer has queued the message. Notifications from this call arrive in the order of the
  /// calls. Destroying a pending result cancels the notification, so wait for the result or detach
  /// it.
  [[nodiscard]] Transfer notify(std::string_view message,
                                const TransferOptions& options = {}) const;

  /// Returns the other end's "HOST:PORT". While the peer is still connecting, that is the address
  /// that was given to Context::connect_async.
  [[nodiscard]] const std::string& address() const;
  /// Returns the provider that both ends agreed on, such as "verbs" or "tcp;ofi_rxm". It waits
  /// while the peer is still connecting.
  [[nodiscard]] const std::string& provider() const;
  /// Returns the other end's Context::identity, and waits while the peer is still connecting. The
  /// number is the same on every connection to that context, and differs after a restart. A peer
  /// that runs release 0.1 has a new number on each connection.
  [[nodiscard]] std::uint64_t identity() const;
  /// Returns false while the peer is still connecting, and once the connection has ended.
  [[nodiscard]] bool connected() const;
  /// Returns the totals of the transfers that this side has started on this connection.
  [[nodiscard]] Counters counters() const;
  /// Asks the other end for its Context::metrics, and waits for the answer.
  [[nodiscard]] std::string metrics() const;
  /// Like metrics(), but returns at once.
  [[nodiscard]] Future<std::string> metrics_async() const;

  /// Waits at most `patience` for the connection to end, and returns whether it has ended.
  [[nodiscard]] bool wait_for_disconnect(Duration patience) const;
  /// Ends the connection now. Its transfers, in both directions, fail.
  void disconnect() const;

 private:
  friend struct Internal;
  std::shared_ptr<void> state_;
};

/// A message that a peer sent with Peer::notify or TransferOptions::notify.
struct Notification {
  Peer sender{};          ///< The peer that sent it. This handle does not keep the connection open.
  std::string message{};  ///< The bytes that were sent, which need not be text.
};

}  // namespace yonder

#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "yonder/counters.hpp"
#include "yonder/descriptor.hpp"
#include "yonder/export.hpp"
#include "yonder/future.hpp"
#include "yonder/memory.hpp"
#include "yonder/options.hpp"
#include "yonder/peer.hpp"
#include "yonder/region.hpp"
#include "yonder/span.hpp"

namespace yonder {

/// The loaded library's version, such as "0.1.0".
YONDER_API std::string_view version() noexcept;

/// The arguments of one Context::expose.
struct RegionSpec {
  std::string name{};
  Span memory{};
  Access access = Access::read;
  /// Up to 1,024 bytes for peers to find in the descriptor, such as a type and shape.
  std::string metadata{};
};

/// One participant: it exposes memory, connects to peers, and serves them on threads of its own.
class YONDER_API Context {
 public:
  explicit Context(const ContextOptions& options = {});
  Context(Context&&) noexcept = default;
  Context& operator=(Context&& other) noexcept;
  /// Disconnects all peers and ends all transfers with ErrorCode::context_closed. Buffers stay
  /// valid.
  ~Context();

  /// The "HOST:PORT" to give to peers: ContextOptions::advertise, or else where it listens, with
  /// the port that was picked and one of this host's addresses for a wildcard. Empty if it does not
  /// listen.
  [[nodiscard]] const std::string& address() const;
  /// The random number that peers know this context by: their Peer::identity, and
  /// Descriptor::owner.
  [[nodiscard]] std::uint64_t identity() const;

  /// Allocates a Buffer, whose contents are unspecified.
  [[nodiscard]] Buffer allocate(std::uint64_t size, Memory memory = Memory::host()) const;
  /// Keeps the caller's memory registered. This is optional: without it, each transfer registers
  /// the memory itself where the provider demands that.
  [[nodiscard]] Registration register_memory(Span memory) const;

  /// Lets peers reach `memory` until the Region is closed; it must stay allocated that long. Peers
  /// see live bytes, never a copy. A region with an empty name is opened only by its descriptor.
  [[nodiscard]] Region expose(std::string_view name, Span memory, Access access) const;
  /// Exposes constant memory, with Access::read.
  [[nodiscard]] Region expose(std::string_view name, ConstSpan memory) const;
  /// Exposes all of them, or throws and exposes none.
  [[nodiscard]] std::vector<Region> expose_all(std::span<const RegionSpec> regions) const;

  /// `address` is "HOST:PORT", where HOST is a name, an IPv4 address or "[IPv6]".
  [[nodiscard]] Peer connect(std::string_view address, std::optional<Duration> timeout = {}) const;
  /// Like connect(), but returns at once. Cancelling it closes the connection.
  [[nodiscard]] Future<Peer> connect_async(std::string_view address,
                                           std::optional<Duration> timeout = {}) const;
  /// The next peer that connected to this context; it may have left again since. Peers are served
  /// whether or not they are accepted: call this only to reach their regions or to watch them.
  [[nodiscard]] Peer accept(std::optional<Duration> timeout = {}) const;

  /// The oldest notification, or nothing if none comes within `patience`, which may be zero.
  [[nodiscard]] std::optional<Notification> receive(Duration patience) const;
  /// Sets the one callback that receives them all, in order, on a thread of its own. It may call
  /// Yonder. What it throws is logged and dropped.
  void on_notification(std::function<void(Notification)> callback) const;
  /// Like that, for the later notifications that begin with `prefix`. They have a queue and a
  /// thread of their own, and reach nothing else, so a library can share the application's context.
  /// A prefix that begins with another callback's, or the reverse, gives ErrorCode::already_exists.
  void on_notification(std::string_view prefix, std::function<void(Notification)> callback) const;
  /// The tag of a transfer that has ended: see Transfer::report_end. Never blocks.
  [[nodiscard]] std::optional<std::uint64_t> take_ended() const;
  /// A file descriptor for poll or epoll, readable while receive() or take_ended() has something to
  /// give. Do not read or close it.
  [[nodiscard]] int event_fd() const;

  /// Returns the totals over all peers, past and present.
  [[nodiscard]] Counters counters() const;
  /// Returns Prometheus text on both roles, initiator and owner. docs/metrics.md explains it.
  [[nodiscard]] std::string metrics() const;
  /// Pinned host memory that is allocated for staging, at most ContextOptions::staging_limit.
  [[nodiscard]] std::uint64_t staging_bytes() const;

 private:
  friend struct Internal;
  std::shared_ptr<void> state_;
};

}  // namespace yonder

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

/// Returns the version of the loaded library, such as "0.1.0".
YONDER_API std::string_view version() noexcept;

/// Describes one region for Context::expose_all.
struct RegionSpec {
  std::string name{};            ///< If this is empty, only the region's descriptor opens it.
  Span memory{};                 ///< It must stay allocated until the Region is closed.
  Access access = Access::read;  ///< What peers may do to the memory.
  /// Up to 1,024 bytes of your own, such as a type and a shape. Peers find them in
  /// Descriptor::metadata.
  std::string metadata{};
};

/// One instance of Yonder, and the first object that a program creates. A context exposes memory to
/// its peers and connects to other contexts. It serves its peers on threads of its own, so the
/// application makes no call for their reads and writes.
class YONDER_API Context {
 public:
  /// Creates a context. It accepts connections at once if ContextOptions::listen is set.
  explicit Context(const ContextOptions& options = {});
  Context(Context&&) noexcept = default;
  /// Closes this context as the destructor does, and takes over `other`.
  Context& operator=(Context&& other) noexcept;
  /// Disconnects all peers and ends all transfers with ErrorCode::context_closed. Buffers stay
  /// valid.
  ~Context();

  /// Returns the "HOST:PORT" that peers give to connect(), or an empty string if this context does
  /// not listen. That is ContextOptions::advertise, if it is set. Otherwise it is
  /// ContextOptions::listen, with the chosen port in place of port 0, and one of this host's
  /// addresses in place of a wildcard.
  [[nodiscard]] const std::string& address() const;
  /// Returns the random number that identifies this context. Peers see it as Peer::identity and as
  /// Descriptor::owner.
  [[nodiscard]] std::uint64_t identity() const;

  /// Allocates `size` bytes of host or GPU memory. Their contents are unspecified.
  [[nodiscard]] Buffer allocate(std::uint64_t size, Memory memory = Memory::host()) const;
  /// Registers memory that you have allocated yourself, for as long as the result lives.
  /// Registering lets a NIC reach the memory, and is slow. This call is optional: without it, a
  /// transfer registers the memory itself if the provider demands that.
  [[nodiscard]] Registration register_memory(Span memory) const;

  /// Lets peers read or write `memory`, as `access` allows, until the Region is closed. The memory
  /// must stay allocated that long. Peers see its live bytes, never a copy. They open the region by
  /// `name`, or only by its descriptor if `name` is empty.
  [[nodiscard]] Region expose(std::string_view name, Span memory, Access access) const;
  /// Exposes constant memory in the same way, with Access::read.
  [[nodiscard]] Region expose(std::string_view name, ConstSpan memory) const;
  /// Exposes several regions, and returns them in the same order. If it throws, it exposes none.
  [[nodiscard]] std::vector<Region> expose_all(std::span<const RegionSpec> regions) const;

  /// Connects to the context that listens at `address`, and waits until the connection is ready.
  /// `address` is "HOST:PORT", where HOST is a name, an IPv4 address or "[IPv6]". The default
  /// `timeout` is ContextOptions::timeout.
  [[nodiscard]] Peer connect(std::string_view address, std::optional<Duration> timeout = {}) const;
  /// Like connect(), but returns at once. Cancelling the Future closes the connection.
  [[nodiscard]] Future<Peer> connect_async(std::string_view address,
                                           std::optional<Duration> timeout = {}) const;
  /// Waits for the next peer that has connected to this context, and returns it. That peer may have
  /// left again since. After `timeout`, by default ContextOptions::timeout, this call throws
  /// ErrorCode::timed_out.
  ///
  /// Peers are served whether or not you accept them. Call this only to open a peer's regions, to
  /// notify the peer, or to watch its connection.
  [[nodiscard]] Peer accept(std::optional<Duration> timeout = {}) const;

  /// Takes the oldest notification from this context's queue. Returns nothing if no notification
  /// comes within `patience`, which may be zero.
  [[nodiscard]] std::optional<Notification> receive(Duration patience) const;
  /// Has `callback` receive the notifications, in order, on a thread that Yonder starts for it. A
  /// context takes only one such callback. The callback may call Yonder. An exception that it
  /// throws is logged and dropped.
  void on_notification(std::function<void(Notification)> callback) const;
  /// Has `callback` receive only those later notifications that begin with `prefix`. They get a
  /// separate queue and thread, and reach neither receive() nor another callback, so a library can
  /// share the application's context. If one prefix begins with another callback's prefix, or the
  /// reverse, this call throws ErrorCode::already_exists.
  void on_notification(std::string_view prefix, std::function<void(Notification)> callback) const;
  /// Returns the tag of one transfer that has ended, or nothing if no tag is waiting. A transfer
  /// gets its tag from Transfer::report_end. This call never blocks.
  [[nodiscard]] std::optional<std::uint64_t> take_ended() const;
  /// Returns a file descriptor for poll or epoll. It is readable while receive() or take_ended()
  /// has something to return. Do not read from it or close it.
  [[nodiscard]] int event_fd() const;

  /// Returns the totals of this context's transfers with all peers, past and present.
  [[nodiscard]] Counters counters() const;
  /// Returns this context's metrics, as initiator and as owner, in Prometheus's text format.
  /// docs/metrics.md lists them.
  [[nodiscard]] std::string metrics() const;
  /// Returns the bytes of pinned host memory that this context has allocated for its slots, the
  /// buffers through which some paths copy. ContextOptions::staging_limit is the upper bound.
  [[nodiscard]] std::uint64_t staging_bytes() const;

 private:
  friend struct Internal;
  std::shared_ptr<void> state_;
};

}  // namespace yonder

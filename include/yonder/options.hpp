#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "yonder/memory.hpp"

namespace yonder {

/// A length of time. Coarser durations, such as `std::chrono::seconds`, convert to it.
using Duration = std::chrono::nanoseconds;

/// How much a context logs. Each level includes the levels before it.
enum class LogLevel : std::uint8_t { off = 0, error = 1, warn = 2, info = 3, debug = 4 };

// This namespace names the layout of ContextOptions. A release that adds members counts it up, and
// the library keeps a constructor of Context for each earlier layout.
inline namespace v2 {

/// The settings of a Context. An option that is left at its default takes the value of the
/// environment variable that its description names. docs/configuration.md has the details.
struct ContextOptions {
  /// The "HOST:PORT" on which to accept peers; port 0 picks a free port. If this is empty, the
  /// context does not listen, and can only connect to others.
  std::string listen{};
  /// The providers that may be used, such as "verbs,tcp", or "^sockets" for all but that one. A
  /// provider is libfabric's driver for one kind of network. This option can only narrow what the
  /// variable FI_PROVIDER admits.
  std::string provider{};
  /// The network cards to spread transfers over, by libfabric's names for them, such as "eth1" or
  /// "mlx5_0". The default is the RDMA NICs nearest to the memory's GPU, or else the interface that
  /// the control connection uses. Variable: YONDER_NICS, separated by commas.
  std::vector<std::string> nics{};
  /// A secret that two peers must share in order to connect. Variable: YONDER_TOKEN.
  std::string token{};
  /// Permits listening on an address other than loopback without a token. Variable:
  /// YONDER_INSECURE=on.
  bool insecure = false;
  /// Whether peers on one host take the local path, which copies without a provider. By default
  /// they do, unless a provider is named. Variable: YONDER_LOCAL=on or off.
  std::optional<bool> local{};
  /// How many parallel connections to a peer, and threads, a large transfer may use: at most 16.
  /// The default is half the cores, up to 8, or one for each NIC on RDMA hardware. Variable:
  /// YONDER_LANES.
  unsigned lanes = 0;
  /// The most bytes of pinned host memory to use for slots, the buffers through which some paths
  /// copy. Slots are allocated as needed. Variable: YONDER_STAGING_LIMIT.
  std::uint64_t staging_limit = std::uint64_t{256} << 20;
  /// Pieces that have fewer bytes than this are packed: gathered into a slot and moved together.
  /// The default depends on the provider. Variable: YONDER_PACK_BELOW.
  std::optional<std::uint64_t> pack_below{};
  /// How many notifications may wait for this context to receive them. The queue is also full when
  /// it holds 16 KiB times this number. While it is full, senders wait. Variable:
  /// YONDER_NOTIFICATION_LIMIT.
  std::uint32_t notification_limit = 4096;
  /// How long connecting, accepting, opening, listing or an atomic may take. By default a transfer
  /// gets this long too, plus a second for every 10 MB that it and the transfers queued before it
  /// move. Variable: YONDER_TIMEOUT.
  Duration timeout = std::chrono::seconds(30);
  /// A peer that is silent for this long is disconnected. Variable: YONDER_PEER_TIMEOUT.
  Duration peer_timeout = std::chrono::seconds(10);
  /// How long closing a region waits for a silent peer before it disconnects that peer. Variable:
  /// YONDER_CLOSE_TIMEOUT.
  Duration close_timeout = std::chrono::seconds(2);
  /// How much to log. The default is LogLevel::off, or LogLevel::warn if `log` is set. Variable:
  /// YONDER_LOG=off, error, warn, info or debug.
  std::optional<LogLevel> log_level{};
  /// A function that takes the log's lines in place of standard error. It may be called on any
  /// thread, and must not call Yonder.
  std::function<void(LogLevel, std::string_view)> log{};
  /// The "HOST" or "HOST:PORT" for Context::address to return. Set it if peers reach this context
  /// at another address than it listens on, as behind NAT. Variable: YONDER_ADVERTISE.
  std::string advertise{};
  /// The ports that providers listen on, such as "7472-7487" or "7472". By default they take any
  /// free ports. Variable: YONDER_DATA_PORTS.
  std::string data_ports{};
  /// Makes a connection fail if it would use no RDMA NIC. Variable: YONDER_REQUIRE_RDMA=on.
  bool require_rdma = false;
  /// A directory that containers on one host share. Two peers that both name it take the local path
  /// for GPU memory, although their PID namespaces differ. Variable: YONDER_LOCAL_DIRECTORY.
  std::string local_directory{};
};

}  // namespace v2

/// The settings of one read, write or notification.
struct TransferOptions {
  /// If the transfer has not ended this long after the call that started it, it fails with
  /// ErrorCode::timed_out. ContextOptions::timeout describes the default.
  std::optional<Duration> timeout{};
  /// If this is false, the transfer fails with ErrorCode::fallback_refused instead of taking a
  /// fallback. A fallback is a slower path, which Path::reason would explain.
  bool allow_fallback = true;
  /// The transfer begins once the work that is in this GPU stream at the call has finished. The
  /// call itself does not wait. The wait counts towards the transfer's time-out.
  std::optional<GpuStream> after{};
  /// A notification of up to 1 MiB. The owner receives it once all the data has been written or
  /// read, and the transfer is done once the owner has queued it. If the transfer fails, the owner
  /// has received no notification, unless the connection was lost just then. Such a failure is also
  /// logged as a warning.
  std::optional<std::string> notify{};
};

}  // namespace yonder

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

using Duration = std::chrono::nanoseconds;

enum class LogLevel : std::uint8_t { off = 0, error = 1, warn = 2, info = 3, debug = 4 };

// This namespace names the layout of ContextOptions. A release that adds members counts it up, and
// the library keeps a constructor of Context for each earlier layout.
inline namespace v2 {

/// An option that is left at its default takes the environment variable named beside it.
struct ContextOptions {
  /// "HOST:PORT" to accept peers on; port 0 picks a free one. Nothing listens if this is empty.
  std::string listen{};
  /// Narrows the providers that FI_PROVIDER admits, in the same syntax: "verbs,tcp", "^sockets".
  std::string provider{};
  /// NICs to stripe over, as libfabric names its domains ("eth1", "mlx5_0"). By default, the
  /// RDMA NICs nearest to the memory's GPU, or else the interface that the connection to the peer
  /// uses. YONDER_NICS, separated by commas.
  std::vector<std::string> nics{};
  /// A secret that both peers must prove. YONDER_TOKEN.
  std::string token{};
  /// Permits listening beyond loopback without a token. YONDER_INSECURE=on.
  bool insecure = false;
  /// Whether peers on one host bypass the provider. By default they do, unless a provider is named.
  /// YONDER_LOCAL=on|off.
  std::optional<bool> local{};
  /// Connections and threads for large transfers, at most 16. By default half the cores, up to 8.
  /// YONDER_LANES.
  unsigned lanes = 0;
  /// The most pinned host memory that this context stages through. It is allocated as needed.
  /// YONDER_STAGING_LIMIT.
  std::uint64_t staging_limit = std::uint64_t{256} << 20;
  /// Pieces of a batch below this size are packed. By default it suits the provider.
  /// YONDER_PACK_BELOW.
  std::optional<std::uint64_t> pack_below{};
  /// Notifications that may wait to be received. When that many do, or they hold 16 KiB for each
  /// that may, their senders wait too. YONDER_NOTIFICATION_LIMIT.
  std::uint32_t notification_limit = 4096;
  /// The deadline of connect, accept, open, list and atomics. A transfer gets this long too, plus a
  /// second for every 10 MB that it and the transfers queued before it move. YONDER_TIMEOUT.
  Duration timeout = std::chrono::seconds(30);
  /// A peer that is silent for this long is disconnected. YONDER_PEER_TIMEOUT.
  Duration peer_timeout = std::chrono::seconds(10);
  /// How long closing a region waits for a silent peer before it disconnects that peer.
  /// YONDER_CLOSE_TIMEOUT.
  Duration close_timeout = std::chrono::seconds(2);
  /// YONDER_LOG=off|error|warn|info|debug. By default off, or warn when `log` is set.
  std::optional<LogLevel> log_level{};
  /// Takes log lines in place of standard error, on any thread. It must not call Yonder.
  std::function<void(LogLevel, std::string_view)> log{};
  /// "HOST" or "HOST:PORT" for Context::address() to return, where peers reach this context by
  /// another address than it listens on. YONDER_ADVERTISE.
  std::string advertise{};
  /// The ports that providers listen on, such as "7472-7487" or "7472". By default, any free ones.
  /// YONDER_DATA_PORTS.
  std::string data_ports{};
  /// Makes a connection fail where it would use no RDMA NIC. YONDER_REQUIRE_RDMA=on.
  bool require_rdma = false;
  /// A directory that containers on one host share. Peers that both name it take the local path for
  /// GPU memory although their PID namespaces differ. YONDER_LOCAL_DIRECTORY.
  std::string local_directory{};
};

}  // namespace v2

struct TransferOptions {
  /// The transfer ends with ErrorCode::timed_out this long after it starts.
  std::optional<Duration> timeout{};
  /// When false, a transfer whose Path would have a reason fails with ErrorCode::fallback_refused.
  bool allow_fallback = true;
  /// The transfer begins once the work that is now on this stream has finished. The call itself
  /// does not wait, and the time-out runs meanwhile.
  std::optional<GpuStream> after{};
  /// Up to 1 MiB that the owner receives once all the data is in place, or has been read. The
  /// transfer is done once the owner has queued them. If it fails, the owner has received nothing,
  /// unless the connection was lost just then. The failure is also logged, as a warning.
  std::optional<std::string> notify{};
};

}  // namespace yonder

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/log.hpp"
#include "base/socket.hpp"
#include "yonder/options.hpp"

namespace yonder::control {

/// ContextOptions, checked, with the environment and the defaults filled in.
struct Settings {
  explicit Settings(const ContextOptions& options);

  std::vector<std::string> nics;
  std::string token;
  bool insecure;
  std::optional<bool> local;
  unsigned lanes;
  bool lanes_chosen;  ///< The user set `lanes`, so it applies to RDMA providers too.
  std::uint64_t staging_limit;
  std::uint64_t slot_size;  ///< The bytes of payload in a staging slot.
  std::optional<std::uint64_t> pack_below;
  std::uint32_t notification_limit;
  Duration timeout;
  Duration peer_timeout;
  Duration close_timeout;
  base::Logger log;
  std::optional<base::HostPort> advertise;  ///< Port 0 stands for the one that is listened on.
  base::PortRange data_ports;
  bool require_rdma;
  std::string local_directory;
};

}  // namespace yonder::control

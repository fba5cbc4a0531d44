#pragma once

#include "yonder/options.hpp"

namespace yonder {

/// ContextOptions as release 0.1 laid it out. Programs that were built then still pass this.
struct ContextOptionsV1 {
  [[nodiscard]] ContextOptions current() const {
    return {listen,  provider,     nics,          token,      insecure,
            local,   lanes,        staging_limit, pack_below, notification_limit,
            timeout, peer_timeout, close_timeout, log_level,  log};
  }

  std::string listen;
  std::string provider;
  std::vector<std::string> nics;
  std::string token;
  bool insecure;
  std::optional<bool> local;
  unsigned lanes;
  std::uint64_t staging_limit;
  std::optional<std::uint64_t> pack_below;
  std::uint32_t notification_limit;
  Duration timeout;
  Duration peer_timeout;
  Duration close_timeout;
  std::optional<LogLevel> log_level;
  std::function<void(LogLevel, std::string_view)> log;
};

}  // namespace yonder

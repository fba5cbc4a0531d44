#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "yonder/export.hpp"

namespace yonder {

/// Why a call failed. The numbers are stable, and do not depend on provider or memory kind.
enum class ErrorCode {
  invalid_argument = 1,
  out_of_range = 2,        ///< Offset and size reach outside a region or buffer.
  access_denied = 3,       ///< The region does not grant that operation.
  not_found = 4,           ///< The owner exposes no region of that name.
  already_exists = 5,      ///< This context already exposes that name.
  region_closed = 6,       ///< The owner closed the region, or the descriptor is not this owner's.
  connection_refused = 7,  ///< Nothing listens at that address.
  address_in_use = 8,
  unreachable = 9,         ///< The host is unknown, or there is no route to it.
  no_provider = 10,        ///< No libfabric provider serves both peers.
  incompatible_peer = 11,  ///< The other side is not Yonder, or broke the protocol.
  authentication_failed = 12,
  disconnected = 13,  ///< The connection is gone. Connect again to go on.
  timed_out = 14,
  cancelled = 15,
  context_closed = 16,
  no_device = 17,         ///< That GPU, or its runtime, is not present.
  out_of_resources = 18,  ///< Memory, locked memory or file descriptors ran out.
  limit_exceeded = 19,    ///< One of Yonder's documented limits was reached.
  fallback_refused = 20,  ///< Only a slower path was open, and the caller had forbidden that.
  device_failure = 21,
  fabric_failure = 22,
  system_failure = 23,
  unsupported = 24,  ///< That memory, stream or release does not have the operation.
};

/// The enumerator's name, such as "out_of_range".
YONDER_API std::string_view to_string(ErrorCode code) noexcept;

/// what() gives the cause and, where there is one, the remedy. It holds no control characters.
class YONDER_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message);
  Error(const Error&) noexcept = default;
  Error& operator=(const Error&) noexcept = default;
  ~Error() override;

  [[nodiscard]] ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace yonder

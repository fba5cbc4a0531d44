#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "yonder/export.hpp"

namespace yonder {

/// Why a call failed. The numbers are stable, and do not depend on provider or memory kind.
enum class ErrorCode {
  invalid_argument = 1,        ///< An argument, option or handle is not valid.
  out_of_range = 2,            ///< An offset and size reach outside a region or buffer.
  access_denied = 3,           ///< The region does not allow that operation.
  not_found = 4,               ///< The owner exposes no region of that name.
  already_exists = 5,          ///< This context already has that region name or prefix.
  region_closed = 6,           ///< The region was closed, or belongs to another owner.
  connection_refused = 7,      ///< Nothing listens at that address.
  address_in_use = 8,          ///< Something else listens at that address.
  unreachable = 9,             ///< The host is unknown, or there is no route to it.
  no_provider = 10,            ///< No libfabric provider serves both peers.
  incompatible_peer = 11,      ///< The other side is not Yonder, or broke the protocol.
  authentication_failed = 12,  ///< The two peers do not have the same token.
  disconnected = 13,           ///< The connection is gone. Connect again to go on.
  timed_out = 14,              ///< The operation did not finish before its deadline.
  cancelled = 15,              ///< The application cancelled the operation.
  context_closed = 16,         ///< The Context was destroyed.
  no_device = 17,              ///< That GPU, or its runtime, is not present.
  out_of_resources = 18,       ///< Memory, locked memory or file descriptors ran out.
  limit_exceeded = 19,         ///< One of Yonder's documented limits was reached.
  fallback_refused = 20,       ///< Only a slower path was open, and the caller forbade that.
  device_failure = 21,         ///< A GPU's driver or runtime reported an error.
  fabric_failure = 22,         ///< libfabric or its provider reported an error.
  system_failure = 23,         ///< A call to the operating system failed.
  unsupported = 24,            ///< That memory, stream or release lacks the operation.
};

/// Returns the enumerator's name, such as "out_of_range".
YONDER_API std::string_view to_string(ErrorCode code) noexcept;

/// The exception that Yonder throws for every failure. Its what() gives the cause and, where there
/// is one, the remedy. That text holds no control characters.
class YONDER_API Error : public std::runtime_error {
 public:
  /// Makes an error whose what() is `message`.
  Error(ErrorCode code, const std::string& message);
  Error(const Error&) noexcept = default;
  Error& operator=(const Error&) noexcept = default;
  ~Error() override;

  /// Returns the kind of failure. Test this in a program, and not the text.
  [[nodiscard]] ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace yonder

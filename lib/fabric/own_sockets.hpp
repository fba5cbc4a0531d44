#pragma once

#include <optional>
#include <string_view>
#include <utility>

namespace yonder::fabric {

/// While this lives, the TCP sockets that libfabric opens in this thread are Yonder's. Those stay
/// out of forked children. Closing one resets it, so the kernel never resends a failed write.
class OwnSockets {
 public:
  /// Calls that open an endpoint or listen must name the provider. That is what keeps strangers
  /// from its ports, and what gives shm's segments their names.
  explicit OwnSockets(std::string_view provider) : before_(std::exchange(mark_, provider)) {}
  /// This keeps the provider that an enclosing one has named.
  OwnSockets() : OwnSockets(provider()) {}
  OwnSockets(const OwnSockets&) = delete;
  OwnSockets& operator=(const OwnSockets&) = delete;
  ~OwnSockets() { mark_ = before_; }

  static bool is_marked() { return mark_.has_value(); }
  /// Returns "" if none is named.
  static std::string_view provider() { return mark_.value_or(""); }

 private:
  static inline thread_local std::optional<std::string_view> mark_;
  std::optional<std::string_view> before_;
};

}  // namespace yonder::fabric

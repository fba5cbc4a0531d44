#pragma once

#include <utility>

// libfabric gives no access to its sockets, so its imports of the calls that make them are
// redirected.
namespace yonder::fabric {

/// Makes the library behind `handle` open its sockets and epoll sets with close-on-exec, so that a
/// program that the application starts keeps no port or connection. Where the system forbids the
/// redirection, nothing changes.
void hook_sockets(void* handle) noexcept;

/// While this lives, the TCP sockets that libfabric opens in this thread are Yonder's. Those stay
/// out of forked children. Closing one resets it, so the kernel never resends a failed write.
class OwnSockets {
 public:
  OwnSockets() : before_(std::exchange(marked_, true)) {}
  OwnSockets(const OwnSockets&) = delete;
  OwnSockets& operator=(const OwnSockets&) = delete;
  ~OwnSockets() { marked_ = before_; }

  static bool is_marked() { return marked_; }

 private:
  static inline thread_local bool marked_ = false;
  bool before_;
};

}  // namespace yonder::fabric

#pragma once

#include <cstdint>
#include <functional>

#include "base/mutex.hpp"

// What fork() waits for, and what a forked child gives up.
namespace yonder::base {

/// Makes fork() wait while it lives, for up to 10 s. Some libraries hold locks during their calls
/// that a child would need in order to exit.
class ForkDelay {
 public:
  ForkDelay();
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;
  ~ForkDelay();
};

/// No fork happens while this is held. It is for calls that do not block, and a thread that holds a
/// ForkDelay may take it.
Mutex& fork_mutex();

/// Returns the socket that `open` returns, or -1. Forked children find /dev/null in its place, so
/// that its port and its connection end with this process. `open` must not block.
int open_for_this_process(const std::function<int()>& open);

/// Whether open_for_this_process() returned this socket.
bool is_for_this_process(int socket);

/// Returns a number for this process's PID namespace, which no other living one has. A forked child
/// can be in another. It is 0 if /proc is not mounted.
std::uint32_t pid_namespace();

}  // namespace yonder::base

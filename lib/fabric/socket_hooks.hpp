#pragma once

#include "fabric/own_sockets.hpp"

// libfabric gives no access to its sockets, so its imports of the calls that make them are
// redirected.
namespace yonder::fabric {

/// Makes the library behind `handle` open its sockets and epoll sets with close-on-exec, so that a
/// program that the application starts keeps no port or connection. Where the system forbids the
/// redirection, nothing changes.
void hook_sockets(void* handle) noexcept;

}  // namespace yonder::fabric

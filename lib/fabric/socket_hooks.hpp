#pragma once

#include <sys/types.h>

#include <cstddef>

// libfabric gives no access to its sockets, so its imports of the calls that make them are
// redirected.
namespace yonder::fabric {

/// Makes the library behind `handle` open its sockets and epoll sets with close-on-exec, so that a
/// program that the application starts keeps no port or connection. Where the system forbids the
/// redirection, nothing changes.
void hook_sockets(void* handle) noexcept;

/// Takes the place of libfabric's recv. The sockets provider peeks until a whole header has come.
/// But the header's first bytes can keep a large packet charged to the socket, and so its window
/// closed.
ssize_t receive_without_stalling(int connection, void* buffer, std::size_t size, int flags);

}  // namespace yonder::fabric

#pragma once

#include <sys/socket.h>

#include <string_view>

// The tcp and sockets providers trust whoever connects to their ports. They keep a descriptor for
// each silent connection, block on a truncated request, and sockets crashes on garbage. So they are
// given only connections that begin with a whole request of their own protocol.
namespace yonder::fabric {

/// Does what listen() does. If `provider` is one of those two, the socket's connections are
/// screened from then on.
int listen_screened(int listener, int backlog, std::string_view provider);

/// Does what accept() does, with close-on-exec. A screened listener closes strangers' connections
/// and fails with EAGAIN if no other is waiting.
int accept_screened(int listener, sockaddr* address, socklen_t* size);

}  // namespace yonder::fabric

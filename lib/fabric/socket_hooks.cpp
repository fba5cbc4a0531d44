#include "fabric/socket_hooks.hpp"

#include <linux/sock_diag.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <string_view>
#include <utility>

#include "base/fork.hpp"
#include "fabric/own_sockets.hpp"
#include "fabric/redirect.hpp"
#include "fabric/shm_hooks.hpp"
#include "fabric/strangers.hpp"

namespace yonder::fabric {
namespace {

int open_socket(int domain, int type, int protocol) {
  const auto open = [&] { return socket(domain, type | SOCK_CLOEXEC, protocol); };
  if (!OwnSockets::is_marked() || (domain != AF_INET && domain != AF_INET6)) {
    return open();
  }
  const int own = base::open_for_this_process(open);
  if (const linger reset{1, 0}; own >= 0) {
    setsockopt(own, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
  }
  return own;
}

int open_socket_pair(int domain, int type, int protocol, int* pair) {
  return socketpair(domain, type | SOCK_CLOEXEC, protocol, pair);
}

int start_listening(int listener, int backlog) {
  return listen_screened(listener, backlog, OwnSockets::provider());
}

// The connection inherits SO_LINGER from the listener.
int accept_socket(int listener, sockaddr* address, socklen_t* size) {
  const int accepted = accept_screened(listener, address, size);
  return accepted >= 0 && base::is_for_this_process(listener)
             ? base::open_for_this_process([&] { return accepted; })
             : accepted;
}

int open_epoll(int /*size or flags*/) { return epoll_create1(EPOLL_CLOEXEC); }

/// A low-water mark makes the kernel grow the buffer. SO_RCVBUF would end its tuning for good.
void make_room(int connection) {
  constexpr std::uint32_t two_segments = 128 << 10;
  std::array<std::uint32_t, SK_MEMINFO_RMEM_ALLOC + 1> memory{};
  socklen_t size = sizeof memory;
  if (getsockopt(connection, SOL_SOCKET, SO_MEMINFO, memory.data(), &size) == 0) {
    for (const std::uint32_t mark : {(2 * memory[SK_MEMINFO_RMEM_ALLOC]) + two_segments, 1U}) {
      setsockopt(connection, SOL_SOCKET, SO_RCVLOWAT, &mark, sizeof mark);
    }
  }
}

void* wrapper_for(std::string_view name) {
  if (name == "recv") {
    return reinterpret_cast<void*>(&receive_without_stalling);
  }
  if (name == "socket") {
    return reinterpret_cast<void*>(&open_socket);
  }
  if (name == "socketpair") {
    return reinterpret_cast<void*>(&open_socket_pair);
  }
  if (name == "listen") {
    return reinterpret_cast<void*>(&start_listening);
  }
  if (name == "accept") {
    return reinterpret_cast<void*>(&accept_socket);
  }
  return name == "epoll_create" || name == "epoll_create1" ? reinterpret_cast<void*>(&open_epoll)
                                                           : shm_wrapper_for(name);
}

}  // namespace

ssize_t receive_without_stalling(int connection, void* buffer, std::size_t size, int flags) {
  const ssize_t received = recv(connection, buffer, size, flags);
  if ((flags & MSG_PEEK) != 0 && received > 0 && std::cmp_less(received, size)) {
    make_room(connection);
  }
  return received;
}

void hook_sockets(void* handle) noexcept { redirect_imports(handle, wrapper_for); }

}  // namespace yonder::fabric

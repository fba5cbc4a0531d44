#include "support/loopback.hpp"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "support/settings.hpp"

namespace yonder::test {
namespace {

int checked(int result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

}  // namespace

LoopbackSocket::LoopbackSocket()
    : socket_(checked(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket")) {
  sockaddr_in name{};
  name.sin_family = AF_INET;
  name.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  socklen_t size = sizeof name;
  checked(bind(socket_, reinterpret_cast<sockaddr*>(&name), size), "bind");
  checked(getsockname(socket_, reinterpret_cast<sockaddr*>(&name), &size), "getsockname");
  port_ = ntohs(name.sin_port);
  const timeval limit{hang_timeout() / std::chrono::seconds(1), 0};
  checked(setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit), "setsockopt");
}

LoopbackSocket::~LoopbackSocket() { close(socket_); }

void LoopbackSocket::listen() const { checked(::listen(socket_, 1), "listen"); }

void LoopbackSocket::answer(const std::string& text) const {
  const int connection = checked(accept4(socket_, nullptr, nullptr, SOCK_CLOEXEC), "accept");
  send(connection, text.data(), text.size(), MSG_NOSIGNAL);
  std::array<char, 1024> ignored{};
  while (recv(connection, ignored.data(), ignored.size(), 0) > 0) {
  }
  close(connection);
}

bool has_ipv6_loopback() {
  const int probe = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (probe < 0) return false;
  sockaddr_in6 name{};
  name.sin6_family = AF_INET6;
  name.sin6_addr = in6addr_loopback;
  const bool bound = bind(probe, reinterpret_cast<sockaddr*>(&name), sizeof name) == 0;
  close(probe);
  return bound;
}

}  // namespace yonder::test

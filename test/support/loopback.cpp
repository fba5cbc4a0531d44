#include "support/loopback.hpp"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <fstream>
#include <memory>
#include <sstream>
#include <system_error>
#include <thread>

#include "support/settings.hpp"

namespace yonder::test {
namespace {

int checked(int result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

sockaddr_in ipv4_address(const std::string& host, int port) {
  sockaddr_in name{};
  name.sin_family = AF_INET;
  name.sin_port = htons(port);
  inet_pton(AF_INET, host.c_str(), &name.sin_addr);
  return name;
}

/// The two ends of a relayed connection, which close when both directions have ended.
struct Relay {
  Relay(int near, int far) : ends{near, far} {}
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay() {
    for (const int end : ends) close(end);
  }

  void pump(std::size_t from) const {
    const int to = ends.at(1 - from);
    const int on = 1;
    setsockopt(to, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    std::vector<char> bytes(64 * kKiB);
    ssize_t count = 0;
    while ((count = recv(ends.at(from), bytes.data(), bytes.size(), 0)) > 0 &&
           send(to, bytes.data(), count, MSG_NOSIGNAL) == count) {
    }
    shutdown(to, SHUT_WR);
  }

  std::array<int, 2> ends;
};

}  // namespace

LoopbackSocket::LoopbackSocket()
    : socket_(checked(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket")) {
  sockaddr_in name = ipv4_address("127.0.0.1", 0);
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

int dial(const std::string& host, int port) {
  const int connection = checked(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket");
  const timeval limit{hang_timeout() / std::chrono::seconds(1), 0};
  setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
  const sockaddr_in name = ipv4_address(host, port);
  if (connect(connection, reinterpret_cast<const sockaddr*>(&name), sizeof name) == 0) {
    return connection;
  }
  close(connection);
  return -1;
}

void forward_port(const std::string& host, int port, const std::string& to_host, int to_port) {
  const int listener = checked(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket");
  const sockaddr_in name = ipv4_address(host, port);
  checked(bind(listener, reinterpret_cast<const sockaddr*>(&name), sizeof name), "bind");
  checked(listen(listener, SOMAXCONN), "listen");
  std::thread([=] {
    for (int near = 0; (near = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
      const auto relay = std::make_shared<Relay>(near, dial(to_host, to_port));
      for (std::size_t from = 0; from < 2 && relay->ends[1] >= 0; ++from) {
        std::thread([relay, from] { relay->pump(from); }).detach();
      }
    }
  }).detach();
}

std::vector<int> listening_ports() {
  std::vector<int> ports;
  std::ifstream table("/proc/self/net/tcp");
  for (std::string line; std::getline(table, line);) {
    std::string number;
    std::string own;
    std::string other;
    std::string state;
    std::istringstream(line) >> number >> own >> other >> state;
    if (state == "0A") ports.push_back(std::stoi(own.substr(own.find(':') + 1), nullptr, 16));
  }
  return ports;
}

}  // namespace yonder::test

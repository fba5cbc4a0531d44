#pragma once

#include <string>
#include <vector>

namespace yonder::test {

/// A plain TCP socket that holds a free port on 127.0.0.1. It refuses connections until listen().
class LoopbackSocket {
 public:
  LoopbackSocket();
  LoopbackSocket(const LoopbackSocket&) = delete;
  LoopbackSocket& operator=(const LoopbackSocket&) = delete;
  ~LoopbackSocket();

  [[nodiscard]] int port() const { return port_; }
  [[nodiscard]] std::string address() const { return "127.0.0.1:" + std::to_string(port_); }

  void listen() const;
  /// Accepts one connection, sends it the text, and waits for the other end to leave.
  void answer(const std::string& text) const;

 private:
  int socket_;
  int port_ = 0;
};

bool has_ipv6_loopback();

/// Returns a blocking socket that is connected to that IPv4 address, or -1.
int dial(const std::string& host, int port);

/// Relays each connection to one IPv4 address and port on to another, as `docker -p` does, until
/// the process ends.
void forward_port(const std::string& host, int port, const std::string& to_host, int to_port);

/// The IPv4 ports on which anything listens in this process's network.
std::vector<int> listening_ports();

}  // namespace yonder::test

#pragma once

#include <string>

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

}  // namespace yonder::test

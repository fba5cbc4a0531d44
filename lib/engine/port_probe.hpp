#pragma once

#include "base/error.hpp"
#include "base/socket.hpp"

namespace yonder::engine {

/// Tells a closed data port from an owner that is merely slow. The owner's kernel answers a plain
/// TCP connection even while its process is frozen.
class PortProbe {
 public:
  PortProbe(const base::Address& port, base::Time now) : port_(port), started_(now) {}

  /// Throws if the port is closed, and otherwise returns when to call it again.
  base::Time check(base::Time now) {
    using namespace std::chrono_literals;
    // Most connections are made long before this, and need no probe.
    if (now < started_ + 500ms || is_open_) {
      return is_open_ ? base::Time::max() : started_ + 500ms;
    }
    try {
      if (!socket_) {
        socket_ = base::start_connecting(port_, port_.text());
        // TCP repeats a lost request after 1 s and after 3 s.
        deadline_ = now + 3500ms;
      }
      is_open_ = base::has_connected(socket_, port_.text());
    } catch (const Error& failure) {
      throw closed(ErrorCode::unreachable, failure.code() == ErrorCode::connection_refused
                                               ? "the connection was refused"
                                               : failure.what());
    }
    if (is_open_) {
      socket_.reset();
    } else if (now >= deadline_) {
      throw closed(ErrorCode::unreachable, "it does not answer");
    }
    return is_open_ ? base::Time::max() : now + 100ms;
  }

  [[nodiscard]] Error closed(ErrorCode code, std::string_view cause) const {
    return base::error(code, "cannot connect to the owner's data port ", port_.text(), ": ", cause,
                       "; behind a firewall or NAT, set YONDER_DATA_PORTS there and open them");
  }

 private:
  const base::Address port_;
  const base::Time started_;
  base::Time deadline_;
  base::Fd socket_;
  bool is_open_ = false;
};

}  // namespace yonder::engine

#include "fabric/strangers.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdint>
#include <map>
#include <span>
#include <utility>

#include "base/mutex.hpp"
#include "base/process.hpp"

namespace yonder::fabric {
namespace {

enum class Screen : std::uint8_t { none, tcp, sockets };

using Opening = std::span<const std::uint8_t>;

/// The kernel holds a silent connection for this long, without a descriptor of ours.
constexpr int silent_seconds = 60;
/// The rest of a request gets this long, which allows for two retransmissions.
constexpr int rest_milliseconds = 1000;
/// One call closes at most this many strangers' connections, because a worker may be making it.
constexpr int strangers_per_call = 32;
/// Both providers allow a request this much of the application's data.
constexpr std::size_t most_request_data = 256;

struct Listeners {
  base::Mutex mutex;
  /// libfabric accepts only where it has listened, so no entry of a closed socket is ever read.
  std::map<int, Screen> screens GUARDED_BY(mutex);
};

base::PerProcess<Listeners> listeners;

Screen screen_for(std::string_view provider) {
  const std::string_view core = provider.substr(0, provider.find(';'));
  if (core == "tcp" || core == "net") {
    return Screen::tcp;
  }
  return core == "sockets" ? Screen::sockets : Screen::none;
}

Screen screen_of(int listener) {
  Listeners& all = listeners.get();
  const base::Lock lock(all.mutex);
  return all.screens[listener];
}

std::size_t big_endian_at(Opening bytes, std::size_t offset, std::size_t size) {
  std::size_t value = 0;
  for (const std::uint8_t byte : bytes.subspan(offset, size)) {
    value = value << 8U | byte;
  }
  return value;
}

/// tcp sends a header of 32 bytes and its data in one packet. The header's second byte is 0 in a
/// request, and the next two count the data.
bool is_tcp_request(Opening bytes) {
  constexpr std::size_t header = 32;
  return bytes.size() >= header && bytes[1] == 0 &&
         bytes.size() >= header + big_endian_at(bytes, 2, 2);
}

/// At an endpoint's own port, sockets opens with 72 bytes: version 2, operation 12, and at offset
/// 16 that length.
bool is_sockets_greeting(Opening bytes) {
  constexpr std::size_t whole = 72;
  return bytes.size() >= whole && bytes[0] == 2 && bytes[1] == 12 &&
         big_endian_at(bytes, 16, 8) == whole;
}

/// Waits until the connection has `size` bytes to read, and returns whether it has.
bool await_bytes(int connection, std::size_t size) {
  const auto set_threshold = [connection](int bytes) {
    setsockopt(connection, SOL_SOCKET, SO_RCVLOWAT, &bytes, sizeof bytes);
  };
  set_threshold(static_cast<int>(size));
  pollfd readable{connection, POLLIN, 0};
  while (poll(&readable, 1, rest_milliseconds) < 0 && errno == EINTR) {
  }
  set_threshold(1);
  int available = 0;
  return ioctl(connection, FIONREAD, &available) == 0 && std::cmp_greater_equal(available, size);
}

/// At a passive endpoint, sockets sends a header of 64 bytes: four zeros, the dialer's port, and
/// the length of the data. The data follows in a second packet. Only the provider's own thread
/// waits for it here.
bool is_sockets_request(Opening bytes, int connection) {
  constexpr std::size_t header = 64;
  if (bytes.size() < header || big_endian_at(bytes, 0, 4) != 0 || big_endian_at(bytes, 4, 2) == 0) {
    return false;
  }
  const std::size_t data = big_endian_at(bytes, 6, 2);
  return data <= most_request_data &&
         (bytes.size() >= header + data || await_bytes(connection, header + data));
}

bool admits(Screen screen, int connection, bool wants_address) {
  std::array<std::uint8_t, 64 + most_request_data> buffer{};
  const ssize_t count = recv(connection, buffer.data(), buffer.size(), MSG_PEEK | MSG_DONTWAIT);
  const Opening bytes(buffer.data(), std::max<ssize_t>(count, 0));
  if (screen == Screen::tcp) {
    return is_tcp_request(bytes);
  }
  // Of its two kinds of listener, only an endpoint's own asks who has connected.
  return wants_address ? is_sockets_greeting(bytes) : is_sockets_request(bytes, connection);
}

}  // namespace

int listen_screened(int listener, int backlog, std::string_view provider) {
  Screen screen = screen_for(provider);
  // Screening looks at what has arrived, so it needs the kernel to wait for a connection's first
  // bytes.
  if (screen != Screen::none && setsockopt(listener, IPPROTO_TCP, TCP_DEFER_ACCEPT, &silent_seconds,
                                           sizeof silent_seconds) != 0) {
    screen = Screen::none;
  }
  {
    Listeners& all = listeners.get();
    const base::Lock lock(all.mutex);
    all.screens[listener] = screen;
  }
  // The silent connections count against the backlog, which the kernel cuts to its own limit.
  return listen(listener, screen == Screen::none ? backlog : INT_MAX);
}

int accept_screened(int listener, sockaddr* address, socklen_t* size) {
  const Screen screen = screen_of(listener);
  const socklen_t room = size != nullptr ? *size : 0;
  for (int strangers = 0; strangers < strangers_per_call; ++strangers) {
    const int connection = accept4(listener, address, size, SOCK_CLOEXEC);
    if (connection < 0 || screen == Screen::none || admits(screen, connection, size != nullptr)) {
      return connection;
    }
    close(connection);
    if (size != nullptr) {
      *size = room;
    }
    if (pollfd next{listener, POLLIN, 0}; poll(&next, 1, 0) <= 0) {
      break;
    }
  }
  errno = EAGAIN;
  return -1;
}

}  // namespace yonder::fabric

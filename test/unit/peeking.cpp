#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <array>
#include <chrono>
#include <thread>
#include <vector>

#include "base/socket.hpp"
#include "fabric/socket_hooks.hpp"
#include "support/catch.hpp"

namespace yonder::fabric {
namespace {

/// Leaves one byte of a full buffer unread, and returns whether the rest of a header follows it.
bool header_comes(const base::Fd& sender, const base::Fd& receiver) {
  std::vector<char> bytes(std::size_t{8} << 20);
  const auto fill = [&] {
    while (send(sender.get(), bytes.data(), std::size_t{1} << 20, MSG_NOSIGNAL) > 0) {
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(25));
  };
  int queued = 0;
  while (queued < 2) {
    fill();
    REQUIRE(ioctl(receiver.get(), FIONREAD, &queued) == 0);
  }
  REQUIRE(recv(receiver.get(), bytes.data(), static_cast<std::size_t>(queued - 1), 0) > 0);
  std::array<char, 24> header{};
  for (int tries = 0; tries < 200; ++tries) {
    if (receive_without_stalling(receiver.get(), header.data(), header.size(), MSG_PEEK) ==
        std::ssize(header)) {
      return true;
    }
    fill();
  }
  return false;
}

TEST_CASE("Peeking at the start of a header does not keep the rest of it out") {
  const base::Fd listener = base::listen_on(base::Address::resolve("127.0.0.1:0").front());
  for (int connection = 0; connection < 8; ++connection) {
    const base::Fd sender = base::start_connecting(base::Address::local_end(listener.get()), "");
    pollfd waiting{listener.get(), POLLIN, 0};
    REQUIRE(poll(&waiting, 1, 10'000) == 1);
    const base::Fd receiver = base::accept_from(listener);
    for (int round = 0; round < 3; ++round) {
      REQUIRE(header_comes(sender, receiver));
    }
  }
}

}  // namespace
}  // namespace yonder::fabric

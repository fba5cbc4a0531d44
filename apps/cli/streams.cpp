#include "cli/streams.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <cstdio>

#include "base/error.hpp"
#include "cli/interrupt.hpp"

namespace yonder::cli {
namespace {

/// Returns if the call that just failed is worth repeating.
void prepare_retry(int fd, short event, std::string_view action, std::string_view label) {
  const int number = errno;
  if (number == EAGAIN) {  // The parent process left the descriptor non-blocking.
    pollfd ready{.fd = fd, .events = event, .revents = 0};
    poll(&ready, 1, -1);
  } else if (number != EINTR) {
    throw base::system_error(base::concat(action, " ", label), number);
  }
}

}  // namespace

void reserve_standard_streams() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(fd, F_GETFD) < 0) {
      open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
    }
  }
}

std::size_t read_fully(int fd, std::span<std::byte> to, std::string_view label) {
  std::size_t done = 0;
  while (done < to.size()) {
    throw_if_interrupted();
    const ssize_t count = read(fd, to.data() + done, to.size() - done);
    if (count == 0) {
      break;
    }
    if (count < 0) {
      prepare_retry(fd, POLLIN, "read", label);
    } else {
      done += count;
    }
  }
  return done;
}

void write_fully(int fd, std::span<const std::byte> from, std::string_view label) {
  while (!from.empty()) {
    throw_if_interrupted();
    const ssize_t count = write(fd, from.data(), from.size());
    if (count < 0) {
      prepare_retry(fd, POLLOUT, "write to", label);
    } else {
      from = from.subspan(count);
    }
  }
}

void print(std::string_view text) {
  write_fully(STDOUT_FILENO, std::as_bytes(std::span(text)), "standard output");
}

void inform(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

}  // namespace yonder::cli

#include "mock/line.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <stdexcept>

#include "base/socket.hpp"

namespace yonder::mock {
namespace {

constexpr std::size_t header_size = 5;

}  // namespace

Bytes header(Message type, std::uint32_t size) {
  Bytes bytes;
  base::Writer(bytes).put(size).put(type);
  return bytes;
}

Bytes Frame::encoded() const {
  Bytes bytes = header(type, static_cast<std::uint32_t>(body.size()));
  base::Writer(bytes).raw(body);
  return bytes;
}

Line::Line(base::Fd socket) : socket_(std::move(socket)) {}

Line Line::to(const std::string& address) {
  Line line(base::start_connecting(base::Address::resolve(address).front(), address));
  while (!base::has_connected(line.socket_, address)) {
    line.wait(POLLOUT, base::after(patience));
  }
  return line;
}

Line Line::from(const base::Fd& listener) {
  pollfd wanted{listener.get(), POLLIN, 0};
  if (poll(&wanted, 1, patience / std::chrono::milliseconds(1)) != 1) {
    throw std::runtime_error("nobody connected to the mock");
  }
  return Line(base::accept_from(listener));
}

void Line::wait(short events, base::Time deadline) const {
  if (base::Clock::now() > deadline) {
    throw std::runtime_error("the context neither answers nor closes the connection");
  }
  if (meanwhile) {
    meanwhile();
  }
  pollfd wanted{socket_.get(), events, 0};
  const timespec nap = base::to_timespec(std::chrono::microseconds(100));
  ppoll(&wanted, 1, &nap, nullptr);
}

bool Line::send(ByteView bytes) {
  const base::Time deadline = base::after(patience);
  while (!bytes.empty()) {
    const ssize_t count = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count >= 0) {
      bytes = bytes.subspan(static_cast<std::size_t>(count));
    } else if (errno == EAGAIN || errno == EINTR) {
      wait(POLLOUT, deadline);
    } else {
      return false;
    }
  }
  return true;
}

bool Line::fill(std::size_t size) {
  const base::Time deadline = base::after(patience);
  while (unread_.size() < size) {
    std::array<std::byte, 16384> chunk;  // NOLINT(*-member-init)
    const ssize_t count = recv(socket_.get(), chunk.data(), chunk.size(), 0);
    if (count > 0) {
      unread_.insert(unread_.end(), chunk.begin(), chunk.begin() + count);
    } else if (count < 0 && (errno == EAGAIN || errno == EINTR)) {
      wait(POLLIN, deadline);
    } else {
      return false;
    }
  }
  return true;
}

std::optional<Frame> Line::receive() {
  if (!fill(header_size)) {
    return std::nullopt;
  }
  base::Reader in(unread_);
  const std::size_t size = header_size + in.get<std::uint32_t>();
  const auto type = in.get<Message>();
  if (!fill(size)) {
    return std::nullopt;
  }
  const auto end = unread_.begin() + static_cast<std::ptrdiff_t>(size);
  Frame frame{type, Bytes(unread_.begin() + header_size, end)};
  unread_.erase(unread_.begin(), end);
  return frame;
}

Bytes Line::expect(Message type) {
  std::optional<Frame> frame = receive();
  if (frame && frame->type == type) {
    return std::move(frame->body);
  }
  if (frame && frame->type == Message::goodbye) {
    base::Reader in(frame->body);
    throw error_in(in);
  }
  throw std::runtime_error(
      base::concat("message ", static_cast<int>(type), " was due, but there came ",
                   frame ? base::concat("message ", static_cast<int>(frame->type)) : "the end"));
}

Error Line::goodbye() {
  const Bytes body = expect(Message::goodbye);
  if (receive()) {
    throw std::runtime_error("a message followed the goodbye");
  }
  base::Reader in(body);
  return error_in(in);
}

void Line::hang_up() {
  shutdown(socket_.get(), SHUT_WR);
  while (receive()) {
  }
}

}  // namespace yonder::mock

#include "wire/channel.hpp"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <system_error>

namespace yonder::wire {
namespace {

constexpr std::size_t header_size = sizeof(std::uint32_t) + sizeof(Type);
constexpr std::size_t first_buffer_size = 4096;
constexpr std::size_t resting_buffer_size = std::size_t{512} << 10;

[[noreturn]] void fail_with_errno() {
  base::fail(ErrorCode::disconnected, std::generic_category().message(errno));
}

}  // namespace

std::size_t Channel::begin(Type type) {
  if (out_.size() - sent_ > limit::backlog_bytes) {
    base::fail(ErrorCode::limit_exceeded, "the peer asks for more than it reads");
  }
  if (is_work(type)) {
    sent_work_.store(true, std::memory_order_relaxed);
  }
  base::Writer(out_).count(0).put(type);
  return out_.size() - header_size;
}

void Channel::finish(std::size_t header) {
  const auto size = static_cast<std::uint32_t>(out_.size() - header - header_size);
  std::memcpy(&out_[header], &size, sizeof size);
  has_unsent_.store(true, std::memory_order_relaxed);
}

bool Channel::take_sent_work() {
  const bool sent = sent_work_.load(std::memory_order_relaxed);
  sent_work_.store(false, std::memory_order_relaxed);
  return sent;
}

bool Channel::flush() {
  const base::Lock lock(mutex_);
  if (sent_ < out_.size()) {
    const ssize_t count = ::send(socket_.get(), &out_[sent_], out_.size() - sent_, MSG_NOSIGNAL);
    if (count < 0 && errno != EAGAIN && errno != EINTR) {
      fail_with_errno();
    }
    sent_ += static_cast<std::size_t>(std::max<ssize_t>(count, 0));
  }
  if (sent_ >= out_.size() / 2) {
    out_.erase(out_.begin(), out_.begin() + static_cast<std::ptrdiff_t>(sent_));
    sent_ = 0;
  }
  has_unsent_.store(!out_.empty(), std::memory_order_relaxed);
  return out_.empty();
}

Channel::Health Channel::health() const {
  const base::Lock lock(mutex_);
  tcp_info facts{};
  socklen_t size = sizeof facts;
  getsockopt(socket_.get(), IPPROTO_TCP, TCP_INFO, &facts, &size);
  return {unread() > 0, facts.tcpi_retransmits};
}

std::size_t Channel::unread() const {
  int count = 0;
  return ioctl(socket_.get(), SIOCINQ, &count) == 0 ? static_cast<std::size_t>(count) : 0;
}

std::size_t Channel::fill(base::Time now) {
  // The buffer grows only when it is full, so its size is bounded by what the peer has really sent.
  const bool was_full = received_ == in_.size();
  if (parsed_ > 0) {
    std::memmove(in_.data(), in_.data() + parsed_, received_ - parsed_);
    received_ -= parsed_;
    parsed_ = 0;
  }
  if (received_ > max_size_ + header_size) {
    base::fail(ErrorCode::limit_exceeded, "the peer sends before the connection is ready");
  }
  if (received_ == in_.size() || (was_full && in_.size() < resting_buffer_size)) {
    in_.resize(std::max(first_buffer_size, in_.size() * 4));
  }
  const ssize_t count = recv(socket_.get(), &in_[received_], in_.size() - received_, 0);
  if (count == 0) {
    base::fail(ErrorCode::disconnected, "the peer closed the connection or died");
  }
  if (count < 0 && errno != EAGAIN && errno != EINTR) {
    fail_with_errno();
  }
  if (count < 0) {
    return 0;
  }
  last_heard_.store(now, std::memory_order_relaxed);
  received_ += static_cast<std::size_t>(count);
  return static_cast<std::size_t>(count);
}

std::optional<Channel::Incoming> Channel::next() {
  if (received_ - parsed_ < header_size) {
    return std::nullopt;
  }
  base::Reader in(base::ByteView(in_).subspan(parsed_, received_ - parsed_));
  const std::size_t size = in.get<std::uint32_t>();
  const auto type = in.get<Type>();
  if (size > max_size_) {
    base::fail(ErrorCode::incompatible_peer,
               "the other side does not speak Yonder's protocol; check the port");
  }
  if (in.rest().size() < size) {
    return std::nullopt;
  }
  parsed_ += header_size + size;
  return Incoming{type, in.raw(size)};
}

bool Channel::peer_has_left() const {
  pollfd wanted{socket_.get(), POLLRDHUP, 0};
  return poll(&wanted, 1, 0) > 0;
}

void Channel::shrink() {
  if (parsed_ == received_ && in_.size() > 2 * resting_buffer_size) {
    in_ = base::Bytes();
    parsed_ = received_ = 0;
  }
  const base::Lock lock(mutex_);
  if (out_.empty() && out_.capacity() > 2 * resting_buffer_size) {
    out_ = base::Bytes();
  }
}

void Channel::close(const Goodbye& goodbye) noexcept {
  if (!socket_) {
    return;
  }
  try {
    send(goodbye);
    flush();
  } catch (...) {  // NOLINT(bugprone-empty-catch): the peer then sees just the close
  }
  int stuck = 0;
  if (ioctl(socket_.get(), SIOCOUTQNSD, &stuck) == 0 && stuck > 0) {
    // An orderly close would queue behind the unsent bytes, and a stalled peer would never see it.
    // Connecting to AF_UNSPEC resets the connection instead.
    const sockaddr nowhere{AF_UNSPEC, {}};
    (void)connect(socket_.get(), &nowhere, sizeof nowhere);
  }
  // Closing alone is not enough while a child that has yet to exec holds the descriptor.
  shutdown(socket_.get(), SHUT_RDWR);
  const base::Lock lock(mutex_);
  socket_.reset();
}

}  // namespace yonder::wire

#include "support/message.hpp"

#include <sys/socket.h>

#include <cerrno>
#include <stdexcept>

namespace yonder::test {
namespace {

template <typename Byte, typename Move>
bool move_all(Byte* data, std::size_t size, Move move) {
  while (size > 0) {
    const ssize_t moved = move(data, size);
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) return false;
    data += moved;
    size -= static_cast<std::size_t>(moved);
  }
  return true;
}

}  // namespace

bool Message::send(int socket) const {
  const auto move = [socket](const std::byte* data, std::size_t size) {
    return ::send(socket, data, size, MSG_NOSIGNAL);
  };
  const std::size_t size = bytes_.size();
  return move_all(reinterpret_cast<const std::byte*>(&size), sizeof size, move) &&
         move_all(bytes_.data(), size, move);
}

bool Message::receive(int socket) {
  const auto move = [socket](std::byte* data, std::size_t size) {
    return ::recv(socket, data, size, 0);
  };
  std::size_t size = 0;
  if (!move_all(reinterpret_cast<std::byte*>(&size), sizeof size, move)) return false;
  bytes_.resize(size);
  taken_ = 0;
  return move_all(bytes_.data(), size, move);
}

void Message::visit(std::string& text) {
  std::size_t size = text.size();
  visit(size);
  if (reading_) text.resize(size);
  visit_bytes(text.data(), size);
}

void Message::visit(Path& path) {
  visit(path.route);
  visit(path.initiator);
  visit(path.owner);
  visit(path.provider);
  visit(path.lanes);
  visit(path.reason);
}

void Message::visit(Outcome& outcome) {
  visit(outcome.code);
  visit(outcome.message);
}

void Message::visit(Descriptor& descriptor) {
  std::vector<std::byte> encoded;
  if (!reading_) encoded = descriptor.serialize();
  visit(encoded);
  if (reading_) descriptor = Descriptor::deserialize(encoded);
}

void Message::visit(ContextOptions& options) {
  visit(options.listen);
  visit(options.provider);
  visit(options.nics);
  visit(options.token);
  visit(options.insecure);
  visit(options.local);
  visit(options.lanes);
  visit(options.staging_limit);
  visit(options.pack_below);
  visit(options.notification_limit);
  visit(options.timeout);
  visit(options.peer_timeout);
  visit(options.close_timeout);
  visit(options.advertise);
  visit(options.data_ports);
  visit(options.require_rdma);
  visit(options.local_directory);
}

void Message::visit_bytes(void* data, std::size_t size) {
  if (size == 0) return;
  if (reading_) {
    if (size > bytes_.size() - taken_) throw std::logic_error("a test's message is too short");
    std::memcpy(data, bytes_.data() + taken_, size);
    taken_ += size;
  } else {
    const auto* first = static_cast<const std::byte*>(data);
    bytes_.insert(bytes_.end(), first, first + size);
  }
}

}  // namespace yonder::test

#pragma once

#include <cstddef>
#include <optional>

#include "base/bytes.hpp"
#include "base/fd.hpp"
#include "peer/wire.hpp"

namespace yonder::peer {

/// Framed messages on a non-blocking socket. A broken connection throws ErrorCode::disconnected.
class Channel {
 public:
  struct Incoming {
    Message type;
    base::ByteView body;  ///< Valid until the next fill().
  };

  explicit Channel(base::Fd socket) : socket_(std::move(socket)) {}

  [[nodiscard]] const base::Fd& socket() const { return socket_; }
  /// Lifts the handshake's limit on the size of a message.
  void trust() { max_size_ = limit::message_bytes; }

  /// Queues a message. Its body is all that is written before the next begin() or flush().
  base::Writer begin(Message type);
  /// Sends what the socket takes, and returns whether that was everything.
  bool flush();
  [[nodiscard]] bool has_unsent() const { return sent_ < out_.size(); }

  /// Receives what has arrived on the socket. Call it only when next() has no more messages.
  void fill();
  std::optional<Incoming> next();

  /// Whether the peer has closed its end, though unread messages may come before that.
  [[nodiscard]] bool peer_has_left() const;
  /// Frees the buffers if a burst of messages has made them large.
  void shrink();
  /// Sends the peer a goodbye with the cause, if the socket takes it at once, and closes the
  /// socket.
  void close(const Error& why) noexcept;

 private:
  void finish_message();

  base::Fd socket_;
  std::size_t max_size_ = limit::greeting_bytes;

  base::Bytes out_;
  std::size_t sent_ = 0;
  std::optional<std::size_t> open_header_;

  base::Bytes in_;
  std::size_t parsed_ = 0;
  std::size_t received_ = 0;
};

}  // namespace yonder::peer

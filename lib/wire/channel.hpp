#pragma once

#include <atomic>
#include <cstddef>
#include <optional>

#include "base/fd.hpp"
#include "base/mutex.hpp"
#include "wire/codec.hpp"
#include "wire/limits.hpp"
#include "wire/messages.hpp"
#include "wire/type.hpp"

namespace yonder::wire {

/// Framed messages on a non-blocking socket. Any thread may send, and one at a time receives. A
/// broken connection throws ErrorCode::disconnected.
class Channel {
 public:
  struct Incoming {
    Type type;
    base::ByteView body;  ///< Valid until the next fill().
  };

  /// What the kernel knows of the connection.
  struct Health {
    bool has_unread = false;
    /// How often the oldest unacknowledged packet has been sent again.
    unsigned retransmissions = 0;
  };

  explicit Channel(base::Fd socket) : socket_(std::move(socket)) {}

  /// Queues a message. `write` gets a base::Writer for the body.
  template <typename Write>
  void compose(Type type, const Write& write) EXCLUDES(mutex_) {
    const base::Lock lock(mutex_);
    const std::size_t header = begin(type);
    base::Writer out(out_);
    write(out);
    finish(header);
  }
  template <typename Message, typename... More>
  void send(const Message& message, const More&... more) EXCLUDES(mutex_) {
    compose(Message::type, [&](base::Writer& out) { (put(out, message), ..., put(out, more)); });
  }
  /// Sends what the socket takes, and returns whether that was everything.
  bool flush() EXCLUDES(mutex_);
  [[nodiscard]] bool has_unsent() const { return has_unsent_.load(std::memory_order_relaxed); }
  /// Returns whether a message for which is_work() holds was queued since the last call.
  bool take_sent_work();

  /// Returns when fill() last received something.
  [[nodiscard]] base::Time last_heard() const { return last_heard_; }
  [[nodiscard]] Health health() const EXCLUDES(mutex_);

  // Only the receiving thread calls the rest.

  [[nodiscard]] const base::Fd& socket() const { return socket_; }
  /// Lifts the handshake's limit on the size of a message.
  void trust() { max_size_ = limit::message_bytes; }
  /// Receives what has arrived, and returns how many bytes that was. Call it only when next() has
  /// no more messages.
  std::size_t fill(base::Time now);
  /// Returns how many bytes fill() has yet to receive.
  [[nodiscard]] std::size_t unread() const;
  std::optional<Incoming> next();
  /// Like next(), but a message stays in the channel unless `wanted` holds for its type.
  template <typename Wanted>
  std::optional<Incoming> next(Wanted wanted) {
    const std::size_t before = parsed_;
    const std::optional<Incoming> message = next();
    if (message && !wanted(message->type)) {
      parsed_ = before;
      return std::nullopt;
    }
    return message;
  }
  /// Whether the peer has closed its end, though unread messages may come before that.
  [[nodiscard]] bool peer_has_left() const;
  /// Frees the buffers if a burst of messages has made them large.
  void shrink() EXCLUDES(mutex_);
  /// Sends the goodbye, if the socket takes it at once, and closes the socket.
  void close(const Goodbye& goodbye) noexcept EXCLUDES(mutex_);

 private:
  std::size_t begin(Type type) REQUIRES(mutex_);
  void finish(std::size_t header) REQUIRES(mutex_);

  base::Fd socket_;  ///< It changes only in the receiving thread, under the mutex.
  std::size_t max_size_ = limit::greeting_bytes;

  mutable base::Mutex mutex_;
  base::Bytes out_ GUARDED_BY(mutex_);
  std::size_t sent_ GUARDED_BY(mutex_) = 0;
  std::atomic<bool> has_unsent_ = false;
  std::atomic<bool> sent_work_ = false;

  base::Bytes in_;
  std::size_t parsed_ = 0;
  std::size_t received_ = 0;
  std::atomic<base::Time> last_heard_ = base::Clock::now();
};

}  // namespace yonder::wire

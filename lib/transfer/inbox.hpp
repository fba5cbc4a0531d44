#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "base/clock.hpp"
#include "base/fd.hpp"

namespace yonder::peer {
class Session;
}

namespace yonder::transfer {

/// Queues what the application has yet to collect: notifications, and the tags of transfers that
/// have ended. Thread-safe.
class Inbox : public std::enable_shared_from_this<Inbox> {
 public:
  struct QueuedNotification {
    std::shared_ptr<peer::Session> sender;
    std::string message;
  };

  explicit Inbox(std::size_t capacity) : capacity_(capacity) {}

  /// Returns false if the inbox is full. The sender then gets Message::room once there is space.
  bool deliver(peer::Session& sender, std::string_view message);
  void forget(const peer::Session& sender);
  std::optional<QueuedNotification> receive(base::Time deadline);
  /// Starts a thread that passes every notification to `callback`.
  void forward_to(std::function<void(QueuedNotification)> callback);

  void add_ended(std::uint64_t tag);
  std::optional<std::uint64_t> take_ended();
  int event_fd();

  /// Ends the callback's thread and drops what is queued. The callback itself may call this.
  void close() noexcept;

 private:
  void update_event_fd();

  const std::size_t capacity_;
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<QueuedNotification> notifications_;
  std::deque<std::uint64_t> ended_;
  std::map<const peer::Session*, std::shared_ptr<peer::Session>> turned_away_;
  base::Fd event_fd_;
  bool readable_ = false;
  bool closed_ = false;
  std::thread thread_;
};

}  // namespace yonder::transfer

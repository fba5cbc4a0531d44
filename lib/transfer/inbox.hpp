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

/// What waits for the application: notifications, and the tags of transfers that have ended.
/// Thread-safe.
class Inbox : public std::enable_shared_from_this<Inbox> {
 public:
  struct Letter {
    std::shared_ptr<peer::Session> sender;
    std::string message;
  };

  explicit Inbox(std::size_t capacity) : capacity_(capacity) {}

  /// Returns false if it is full. The sender then gets Message::room once there is some.
  bool deliver(peer::Session& sender, std::string_view message);
  void forget(const peer::Session& sender);
  std::optional<Letter> receive(base::Time deadline);
  /// Starts a thread that receives every letter.
  void forward_to(std::function<void(Letter)> callback);

  void add_ended(std::uint64_t tag);
  std::optional<std::uint64_t> take_ended();
  int event_fd();

  /// Ends that thread, and drops what is left. The callback itself may call this.
  void close() noexcept;

 private:
  void update_event_fd();

  const std::size_t capacity_;
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<Letter> letters_;
  std::deque<std::uint64_t> ended_;
  std::map<const peer::Session*, std::shared_ptr<peer::Session>> turned_away_;
  base::Fd event_fd_;
  bool readable_ = false;
  bool closed_ = false;
  std::thread thread_;
};

}  // namespace yonder::transfer

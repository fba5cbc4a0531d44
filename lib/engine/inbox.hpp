#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "base/fd.hpp"
#include "base/mutex.hpp"
#include "control/session.hpp"

namespace yonder::engine {

/// Queues what the application has yet to collect: notifications, and the tags of operations that
/// have ended. Thread-safe.
class Inbox : public std::enable_shared_from_this<Inbox> {
 public:
  using Sender = std::shared_ptr<control::Session>;

  struct QueuedNotification {
    Sender sender;
    std::string message;
  };

  explicit Inbox(std::size_t capacity) : capacity_(capacity) {}

  /// Returns false if the inbox is full. The sender then gets wire::Room once there is space.
  bool deliver(const Sender& sender, std::string_view message) EXCLUDES(mutex_);
  void forget(const Sender& sender) EXCLUDES(mutex_);
  std::optional<QueuedNotification> receive(base::Time deadline) EXCLUDES(mutex_);
  /// Returns how many notifications wait, and their bytes.
  [[nodiscard]] std::pair<std::size_t, std::size_t> backlog() EXCLUDES(mutex_);
  /// Starts a thread that passes every notification to `callback`.
  void forward_to(std::function<void(QueuedNotification)> callback) EXCLUDES(mutex_);
  /// From now on, messages that begin with `prefix` go to `callback`, through an inbox of their
  /// own.
  void divert(std::string prefix, std::function<void(QueuedNotification)> callback)
      EXCLUDES(mutex_);

  void add_ended(std::uint64_t tag) EXCLUDES(mutex_);
  std::optional<std::uint64_t> take_ended() EXCLUDES(mutex_);
  int event_fd() EXCLUDES(mutex_);

  /// Ends the callback's thread and drops what is queued. The callback itself may call this.
  void close() noexcept EXCLUDES(mutex_);

 private:
  using Diversions = std::vector<std::pair<std::string, std::shared_ptr<Inbox>>>;

  /// Returns null if no diversion takes the message.
  std::shared_ptr<Inbox> diversion_for(std::string_view message) EXCLUDES(mutex_);
  Diversions diversions() EXCLUDES(mutex_);
  bool enqueue(const Sender& sender, std::string_view message) EXCLUDES(mutex_);
  void update_event_fd() REQUIRES(mutex_);

  const std::size_t capacity_;
  base::Mutex mutex_;
  base::CondVar arrived_;
  std::deque<QueuedNotification> notifications_ GUARDED_BY(mutex_);
  std::size_t queued_bytes_ GUARDED_BY(mutex_) = 0;
  std::deque<std::uint64_t> ended_ GUARDED_BY(mutex_);
  std::set<Sender> turned_away_ GUARDED_BY(mutex_);
  Diversions diversions_ GUARDED_BY(mutex_);
  base::Fd event_fd_ GUARDED_BY(mutex_);
  bool readable_ GUARDED_BY(mutex_) = false;
  bool closed_ GUARDED_BY(mutex_) = false;
  std::thread thread_ GUARDED_BY(mutex_);
};

}  // namespace yonder::engine

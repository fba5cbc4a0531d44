#include "transfer/inbox.hpp"

#include <sys/eventfd.h>

#include <utility>

#include "base/error.hpp"
#include "base/signals.hpp"
#include "peer/link.hpp"
#include "peer/node.hpp"
#include "peer/session.hpp"

namespace yonder::transfer {

bool Inbox::deliver(peer::Session& sender, std::string_view message) {
  const std::lock_guard lock(mutex_);
  if (notifications_.size() >= capacity_) {
    turned_away_.emplace(&sender, sender.shared_from_this());
    return false;
  }
  notifications_.push_back({sender.shared_from_this(), std::string(message)});
  update_event_fd();
  arrived_.notify_one();
  return true;
}

void Inbox::forget(const peer::Session& sender) {
  const std::lock_guard lock(mutex_);
  turned_away_.erase(&sender);
}

std::optional<Inbox::QueuedNotification> Inbox::receive(base::Time deadline) {
  std::unique_lock lock(mutex_);
  const auto has_news = [&] { return closed_ || !notifications_.empty(); };
  // Even a wait that is over at once would cost a system call.
  if (base::Clock::now() < deadline) {
    arrived_.wait_until(lock, deadline, has_news);
  }
  if (notifications_.empty()) {
    return std::nullopt;
  }
  QueuedNotification notification = std::move(notifications_.front());
  notifications_.pop_front();
  update_event_fd();
  if (notifications_.size() <= capacity_ / 2) {
    for (const auto& [key, sender] : std::exchange(turned_away_, {})) {
      sender->post_to_link(0, [](peer::Link& link) { link.send(peer::Message::room); });
    }
  }
  return notification;
}

void Inbox::forward_to(std::function<void(QueuedNotification)> callback) {
  const std::lock_guard lock(mutex_);
  if (thread_.joinable()) {
    base::fail(ErrorCode::invalid_argument, "a context takes one callback for notifications");
  }
  thread_ = base::start_thread("yonder-notify", [self = shared_from_this(),
                                                 callback = std::move(callback)] {
    while (std::optional<QueuedNotification> notification =
               self->receive(base::after(Duration::max()))) {
      const std::shared_ptr<peer::Session> sender = notification->sender;
      try {
        callback(std::move(*notification));
      } catch (...) {
        sender->node().log(LogLevel::error,
                           "the callback for notifications threw: ", base::current_error().what());
      }
    }
  });
}

void Inbox::add_ended(std::uint64_t tag) {
  const std::lock_guard lock(mutex_);
  ended_.push_back(tag);
  update_event_fd();
}

std::optional<std::uint64_t> Inbox::take_ended() {
  const std::lock_guard lock(mutex_);
  if (ended_.empty()) {
    return std::nullopt;
  }
  const std::uint64_t tag = ended_.front();
  ended_.pop_front();
  update_event_fd();
  return tag;
}

int Inbox::event_fd() {
  const std::lock_guard lock(mutex_);
  if (!event_fd_) {
    event_fd_.reset(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (!event_fd_) {
      throw base::system_error("create the descriptor for events");
    }
    update_event_fd();
  }
  return event_fd_.get();
}

void Inbox::update_event_fd() {
  const bool due = !notifications_.empty() || !ended_.empty();
  if (event_fd_ && std::exchange(readable_, due) != due) {
    eventfd_t ignored = 0;
    due ? eventfd_write(event_fd_.get(), 1) : eventfd_read(event_fd_.get(), &ignored);
  }
}

void Inbox::close() noexcept {
  std::unique_lock lock(mutex_);
  closed_ = true;
  const auto dropped = std::exchange(notifications_, {});
  turned_away_.clear();
  event_fd_.reset();
  arrived_.notify_all();
  std::thread thread = std::move(thread_);
  lock.unlock();
  base::finish_thread(thread);
}

}  // namespace yonder::transfer

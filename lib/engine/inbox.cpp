#include "engine/inbox.hpp"

#include <sys/eventfd.h>

#include <utility>

#include "base/error.hpp"
#include "base/thread.hpp"

namespace yonder::engine {
namespace {

/// Long notifications fill the inbox sooner, so that its default capacity is 64 MiB and not 4 GiB.
constexpr std::size_t bytes_per_place = std::size_t{16} << 10;

}  // namespace

std::shared_ptr<Inbox> Inbox::diversion_for(std::string_view message) {
  const base::Lock lock(mutex_);
  for (const auto& [prefix, inbox] : diversions_) {
    if (message.starts_with(prefix)) {
      return inbox;
    }
  }
  return nullptr;
}

Inbox::Diversions Inbox::diversions() {
  const base::Lock lock(mutex_);
  return diversions_;
}

bool Inbox::deliver(const Sender& sender, std::string_view message) {
  const std::shared_ptr<Inbox> diversion = diversion_for(message);
  return (diversion ? *diversion : *this).enqueue(sender, message);
}

bool Inbox::enqueue(const Sender& sender, std::string_view message) {
  const base::Lock lock(mutex_);
  if (notifications_.size() >= capacity_ || queued_bytes_ >= capacity_ * bytes_per_place) {
    turned_away_.insert(sender);
    return false;
  }
  notifications_.push_back({sender, std::string(message)});
  queued_bytes_ += message.size();
  update_event_fd();
  arrived_.notify_one();
  return true;
}

// NOLINTNEXTLINE(misc-no-recursion): a diversion has no diversions.
void Inbox::forget(const Sender& sender) {
  for (const auto& [prefix, inbox] : diversions()) {
    inbox->forget(sender);
  }
  const base::Lock lock(mutex_);
  turned_away_.erase(sender);
}

std::optional<Inbox::QueuedNotification> Inbox::receive(base::Time deadline) {
  const base::Lock lock(mutex_);
  // Even a wait that is over at once would cost a system call.
  while (!closed_ && notifications_.empty() && base::Clock::now() < deadline) {
    arrived_.wait_until(mutex_, deadline);
  }
  if (notifications_.empty()) {
    return std::nullopt;
  }
  QueuedNotification notification = std::move(notifications_.front());
  notifications_.pop_front();
  queued_bytes_ -= notification.message.size();
  update_event_fd();
  if (notifications_.size() <= capacity_ / 2 && queued_bytes_ <= capacity_ * bytes_per_place / 2) {
    for (const Sender& sender : std::exchange(turned_away_, {})) {
      sender->send(wire::Room());
    }
  }
  return notification;
}

std::pair<std::size_t, std::size_t> Inbox::backlog() {
  const base::Lock lock(mutex_);
  return {notifications_.size(), queued_bytes_};
}

void Inbox::forward_to(std::function<void(QueuedNotification)> callback) {
  const base::Lock lock(mutex_);
  if (thread_.joinable()) {
    base::fail(ErrorCode::invalid_argument, "a context takes one callback for notifications");
  }
  thread_ = base::start_thread("yonder-notify", [self = shared_from_this(),
                                                 callback = std::move(callback)] {
    while (std::optional<QueuedNotification> notification =
               self->receive(base::after(Duration::max()))) {
      const Sender sender = notification->sender;
      try {
        callback(std::move(*notification));
      } catch (...) {
        sender->node().log(LogLevel::error,
                           "the callback for notifications threw: ", base::current_error().what());
      }
    }
  });
}

void Inbox::divert(std::string prefix, std::function<void(QueuedNotification)> callback) {
  const auto inbox = std::make_shared<Inbox>(capacity_);
  inbox->forward_to(std::move(callback));
  try {
    const base::Lock lock(mutex_);
    if (closed_) {
      base::fail(ErrorCode::context_closed, "the context is closed");
    }
    for (const auto& [taken, other] : diversions_) {
      if (taken.starts_with(prefix) || prefix.starts_with(taken)) {
        base::fail(ErrorCode::already_exists, "the prefix ", base::quote(prefix),
                   " overlaps that of another callback, ", base::quote(taken));
      }
    }
    diversions_.emplace_back(std::move(prefix), inbox);
  } catch (...) {
    inbox->close();
    throw;
  }
}

void Inbox::add_ended(std::uint64_t tag) {
  const base::Lock lock(mutex_);
  ended_.push_back(tag);
  update_event_fd();
}

std::optional<std::uint64_t> Inbox::take_ended() {
  const base::Lock lock(mutex_);
  if (ended_.empty()) {
    return std::nullopt;
  }
  const std::uint64_t tag = ended_.front();
  ended_.pop_front();
  update_event_fd();
  return tag;
}

int Inbox::event_fd() {
  const base::Lock lock(mutex_);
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

// NOLINTNEXTLINE(misc-no-recursion): a diversion has no diversions.
void Inbox::close() noexcept {
  Diversions diversions;
  std::deque<QueuedNotification> dropped;
  std::thread thread;
  {
    const base::Lock lock(mutex_);
    closed_ = true;
    dropped.swap(notifications_);
    turned_away_.clear();
    event_fd_.reset();
    arrived_.notify_all();
    thread.swap(thread_);
    diversions.swap(diversions_);
  }
  for (const auto& [prefix, inbox] : diversions) {
    inbox->close();
  }
  base::finish_thread(thread);
}

}  // namespace yonder::engine

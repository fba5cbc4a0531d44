#include "base/reactor.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>
#include <optional>
#include <span>

#include "base/error.hpp"
#include "base/executor.hpp"

namespace yonder::base {
namespace {

constexpr Duration longest_tick_gap = std::chrono::seconds(1);
constexpr std::size_t expected_wakes = 64;

}  // namespace

void Task::wake() {
  if (woken_.exchange(true)) {
    return;
  }
  {
    const Lock lock(reactor_.mail_mutex_);
    if (reactor_.stopped_) {
      return;
    }
    reactor_.woken_.push_back(shared_from_this());
    reactor_.has_mail_ = true;
  }
  reactor_.signal_if_asleep();
}

void Task::activate() {
  if (!retired_ && !std::exchange(active_, true)) {
    reactor_.active_.push_back(this);
  }
}

void Task::offload(const void* strand, std::function<void()> work, Continuation then) {
  ++offloads_;
  ++reactor_.offloads_;
  run_blocking(strand, [self = shared_from_this(), work = std::move(work),
                        then = std::move(then)]() mutable {
    std::optional<Error> failure;
    try {
      std::exchange(work, nullptr)();
    } catch (...) {
      failure = current_error();
    }
    self->reactor_.post([self, failure, then = std::move(then)] {
      --self->offloads_;
      --self->reactor_.offloads_;
      self->reactor_.guarded(*self, [&] { then(failure ? &*failure : nullptr); });
      self->activate();
    });
  });
}

void Task::watch(const Fd& socket, bool readable, bool writable) {
  const std::uint32_t wanted = (readable ? EPOLLIN : 0U) | (writable ? EPOLLOUT : 0U);
  if (wanted == 0) {
    return unwatch();  // epoll would go on reporting a hang-up.
  }
  if (fd_ < 0 || wanted != events_) {
    epoll_event event{wanted, {.ptr = this}};
    if (epoll_ctl(reactor_.epoll_.get(), fd_ < 0 ? EPOLL_CTL_ADD : EPOLL_CTL_MOD, socket.get(),
                  &event) != 0) {
      throw system_error("watch a socket");
    }
    fd_ = socket.get();
    events_ = wanted;
  }
}

void Task::unwatch() noexcept {
  if (fd_ >= 0) {
    epoll_ctl(reactor_.epoll_.get(), EPOLL_CTL_DEL, std::exchange(fd_, -1), nullptr);
  }
}

void Task::retire() noexcept {
  if (!std::exchange(retired_, true)) {
    unwatch();
    reactor_.retired_.push_back(this);
  }
}

Reactor::Reactor()
    : epoll_(epoll_create1(EPOLL_CLOEXEC)), signal_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  epoll_event event{EPOLLIN, {.ptr = nullptr}};
  if (!epoll_ || !signal_ || epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, signal_.get(), &event) != 0) {
    throw system_error("start an event loop");
  }
  // The first wake can come at any time, and a transfer that causes it should not allocate.
  woken_.reserve(expected_wakes);
  taken_woken_.reserve(expected_wakes);
}

bool Reactor::post(std::function<void()> action) {
  {
    const Lock lock(mail_mutex_);
    if (stopped_) {
      return false;
    }
    posted_.push_back(std::move(action));
    has_mail_ = true;
  }
  signal_if_asleep();
  return true;
}

void Reactor::tick_by(Time time) {
  for (Time next = next_tick_; time < next;) {
    if (next_tick_.compare_exchange_weak(next, time)) {
      return signal_if_asleep();
    }
  }
}

void Reactor::signal() { eventfd_write(signal_.get(), 1); }

void Reactor::signal_if_asleep() {
  if (asleep_.load() && asleep_.exchange(false)) {
    signal();
  }
}

void Reactor::clear_signal() {
  eventfd_t ignored = 0;
  eventfd_read(signal_.get(), &ignored);
}

template <typename Call>
void Reactor::guarded(Task& task, Call call) {
  if (task.retired_) {
    return;
  }
  try {
    call();
  } catch (...) {
    if (!task.retired_) {
      task.fail(current_error());
      task.activate();
    }
  }
}

void Reactor::adopt(const std::shared_ptr<Task>& task) {
  tasks_.insert(task);
  guarded(*task, [&] { tick_by(task->on_tick(now_)); });
  task->activate();
}

void Reactor::advance(Task& task) {
  guarded(task, [&] {
    if (task.advance().unfinished) {
      task.activate();
    }
  });
}

void Reactor::fail_tasks(const Error& why) {
  for (const auto& task : std::vector(tasks_.begin(), tasks_.end())) {
    guarded(*task, [&] { throw why; });
  }
}

void Reactor::stop() {
  {
    const Lock lock(mail_mutex_);
    stopped_ = true;
  }
  take_mail();
}

void Reactor::take_mail() {
  {
    const Lock lock(mail_mutex_);
    taken_posted_.swap(posted_);
    taken_woken_.swap(woken_);
    has_mail_ = false;
  }
  for (const auto& action : taken_posted_) {
    action();
  }
  for (const auto& task : taken_woken_) {
    task->woken_ = false;
    if (tasks_.contains(task)) {
      task->activate();
    }
  }
  taken_posted_.clear();
  taken_woken_.clear();
}

bool Reactor::poll_sockets() {
  std::array<epoll_event, 64> events;  // NOLINT(*-member-init)
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), 0);
  bool worked = false;
  for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
    // The signal has no task, and is left for the thread that sleeps on it.
    if (auto* task = static_cast<Task*>(event.data.ptr); task != nullptr && task->fd_ >= 0) {
      if (event.events != EPOLLOUT && (task->events_ & EPOLLIN) != 0) {
        guarded(*task, [&] { worked |= task->on_readable(); });
      }
      task->activate();
    }
  }
  return worked;
}

void Reactor::catch_up() {
  std::vector<epoll_event> events(tasks_.size() + 1);
  const int count = epoll_wait(epoll_.get(), events.data(), static_cast<int>(events.size()), 0);
  for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
    if (auto* task = static_cast<Task*>(event.data.ptr); task != nullptr && task->fd_ >= 0) {
      guarded(*task, [&] { task->catch_up(); });
      task->activate();
    }
  }
}

bool Reactor::advance_tasks() {
  bool worked = false;
  advancing_.swap(active_);
  for (Task* task : advancing_) {
    task->active_ = false;
    guarded(*task, [&] {
      const Activity activity = task->advance();
      worked |= activity.worked;
      if (activity.unfinished) {
        task->activate();
      }
    });
  }
  advancing_.clear();
  return worked;
}

void Reactor::tick() {
  next_tick_ = now_ + longest_tick_gap;
  // A task may add other tasks, which would invalidate an iterator over the set.
  for (const auto& task : tasks_) {
    advancing_.push_back(task.get());
  }
  for (Task* task : advancing_) {
    guarded(*task, [&] { tick_by(task->on_tick(now_)); });
  }
  advancing_.clear();
}

bool Reactor::drop_retired() {
  const bool had_any = !retired_.empty();
  while (!retired_.empty()) {
    const std::shared_ptr<Task> task = retired_.back()->shared_from_this();
    retired_.pop_back();
    std::erase(active_, task.get());
    tasks_.erase(task);
  }
  return had_any;
}

// Unlike poll, epoll_wait fails with EINTR after a stop, even in a thread that takes no signals.
bool Reactor::sleep() {
  asleep_ = true;
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(next_tick() - Clock::now());
  int count = 0;
  if (!has_mail_ && active_.empty() && left.count() > 0) {
    epoll_event event{};
    count = epoll_wait(epoll_.get(), &event, 1, static_cast<int>(left.count()));
    clear_signal();
  }
  asleep_ = false;
  return count >= 0;
}

void Reactor::sleep(std::vector<pollfd>& also, Time deadline) {
  const Duration left = std::min(deadline, next_tick()) - Clock::now();
  if (!has_mail_ && left > Duration::zero()) {
    also.front() = {epoll_.get(), POLLIN, 0};
    const timespec timeout = to_timespec(left);
    ppoll(also.data(), also.size(), &timeout, nullptr);
  }
  if (!asleep_.exchange(false) || also.front().revents != 0) {
    clear_signal();
  }
}

void Reactor::await_signal(Duration timeout) {
  pollfd wanted{signal_.get(), POLLIN, 0};
  const timespec time = to_timespec(timeout);
  if (ppoll(&wanted, 1, &time, nullptr) > 0) {
    clear_signal();
  }
}

}  // namespace yonder::base

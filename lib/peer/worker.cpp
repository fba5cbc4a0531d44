#include "peer/worker.hpp"

#include <poll.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/signals.hpp"
#include "peer/checks.hpp"

namespace yonder::peer {
namespace {

using namespace std::chrono_literals;

/// Polling goes on for this long after the last work, because waking up costs more than a small
/// read.
constexpr Duration spin_time = 500us;
/// In a steady stream it goes on for this long, because a large step or a run of a peer's reads
/// produces no completion for a while.
constexpr Duration streaming_spin_time = 3ms;
/// While a caller runs the loop, the worker's thread checks this often whether it still does.
constexpr Duration standby_interval = 250us;
/// A caller that left the loop this recently is assumed to be between two waits.
constexpr Duration caller_absence = 50us;
constexpr Duration longest_poll_gap = 2ms;
constexpr Duration longest_tick_gap = 1s;
/// Polling the control sockets costs a system call, so most rounds skip it.
constexpr unsigned rounds_per_socket_poll = 32;
constexpr unsigned rounds_per_yield = 128;
/// Lock spins for this long, because an idle round ends sooner than a sleeping thread would wake.
constexpr Duration lock_spin_time = 20us;

/// Paces a polling loop that has found nothing to do.
class Backoff {
 public:
  // The peer or a provider's thread may be waiting for this very core. But yielding takes as long
  // as several polls, so doing it every time would add to each transfer's latency.
  void pause() {
    if (++rounds_ % rounds_per_yield == 0) {
      sched_yield();
    }
  }

 private:
  unsigned rounds_ = 0;
};

void sleep_on(std::span<pollfd> descriptors, Duration duration) {
  const timespec timeout = base::to_timespec(duration);
  ppoll(descriptors.data(), descriptors.size(), &timeout, nullptr);
}

}  // namespace

Worker::Lock::Lock(Worker& worker) : lock_(worker.mutex_, std::try_to_lock) {
  if (!lock_) {
    ++worker.contenders_;
    const base::Time give_up = base::after(lock_spin_time);
    while (!lock_.try_lock() && base::Clock::now() < give_up) {
    }
    if (!lock_) {
      lock_.lock();
    }
    --worker.contenders_;
  }
}

Worker::Worker(unsigned index, const base::Logger& log)
    : index_(index),
      log_(log),
      epoll_(epoll_create1(EPOLL_CLOEXEC)),
      wakeup_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!epoll_ || !wakeup_) {
    throw base::system_error("start a lane");
  }
  thread_ = base::start_thread(base::concat("yonder-lane-", index), [this] { run(); });
}

Worker::~Worker() { stop(context_destroyed()); }

void Worker::stop(const Error& why) {
  {
    const std::lock_guard lock(posted_mutex_);
    if (stopping_.exchange(true)) {
      return;
    }
  }
  wake();
  thread_.join();
  const Lock lock(*this);
  for (const auto& [task, owner] : tasks_) {
    if (!task->retired_) {
      task->close(why);
    }
  }
  active_.clear();
  retired_.clear();
  tasks_.clear();
  domains_.clear();
  posted_.clear();
}

void Worker::post(std::function<void()> action) {
  {
    const std::lock_guard lock(posted_mutex_);
    if (stopping_) {
      return;
    }
    posted_.push_back(std::move(action));
    if (has_posted_.exchange(true)) {
      return;
    }
  }
  wake();
}

void Worker::wake() { eventfd_write(wakeup_.get(), 1); }

void Worker::wake_if_asleep() {
  if (asleep_.load() && asleep_.exchange(false)) {
    wake();
  }
}

void Worker::activate_all() {
  activate_all_ = true;
  wake_if_asleep();
}

bool Worker::wait(base::Latch& latch, base::Time deadline) {
  if (latch.is_set()) {
    return true;
  }
  bool ended = false;
  // More than two polling callers would only compete for the lock, so the others sleep.
  if (polling_callers_.fetch_add(1) < 2) {
    wake_if_asleep();
    ended = poll_until(latch, deadline);
  }
  if (!ended) {
    ++sleepers_;
  }
  if (polling_callers_.fetch_sub(1) == 1) {
    const bool needed = sleepers_ > 0 || bulk_.load(std::memory_order_relaxed) > 0;
    caller_left_.store(needed ? base::Time() : base::Clock::now(), std::memory_order_relaxed);
    if (needed) {
      wake();
    }
  }
  if (!ended) {
    latch.sleep_until(deadline);
    --sleepers_;
  }
  return latch.is_set();
}

/// Runs the loop until the latch is set or the deadline passes. Returns false if it gave up
/// earlier, because nothing was happening.
bool Worker::poll_until(base::Latch& latch, base::Time deadline) {
  base::Time last_work = base::Clock::now();
  Backoff backoff;
  while (!stopping_) {
    bool worked = false;
    base::Time now;
    if (contenders_ == 0 && mutex_.try_lock()) {
      const std::lock_guard lock(mutex_, std::adopt_lock);
      worked = !stopping_ && run_round();
      now = now_;
    } else {
      now = base::Clock::now();
    }
    if (latch.is_set() || now >= deadline) {
      return true;
    }
    if (worked) {
      last_work = now;
    } else if (now - last_work >
               (bulk_.load(std::memory_order_relaxed) > 0 ? streaming_spin_time : spin_time)) {
      break;
    } else {
      backoff.pause();
    }
  }
  return false;
}

bool Worker::caller_is_polling() const {
  return polling_callers_ > 0 ||
         base::Clock::now() - caller_left_.load(std::memory_order_relaxed) < caller_absence;
}

void Worker::run() {
  Backoff backoff;
  while (!stopping_) {
    if (caller_is_polling()) {
      pollfd signal{wakeup_.get(), POLLIN, 0};
      sleep_on({&signal, 1}, standby_interval);
      take_wakeup(signal);
    } else if (contenders_ > 0) {
      sched_yield();
    } else if (!work_or_sleep()) {
      backoff.pause();
    }
  }
}

bool Worker::work_or_sleep() {
  std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) {
    // Whoever holds the lock is starting a transfer, and will probably go on to wait for it.
    sched_yield();
    return true;
  }
  if (std::exchange(fabric_was_readable_, false)) {
    now_ = base::Clock::now();
    const bool barely_slept = now_ - awake_until_ < spin_time;
    stay_awake(barely_slept ? streaming_spin_time : spin_time);
  }
  if (run_round()) {
    return true;
  }
  const Duration pause = plan_sleep();
  if (pause <= Duration::zero()) {
    return false;
  }
  // The completion queues are not in the epoll set, where they would slow down every packet.
  watched_.assign({{wakeup_.get(), POLLIN, 0}, {epoll_.get(), POLLIN, 0}});
  for (const auto& domain : domains_) {
    domain->add_descriptors(watched_);
  }
  asleep_ = true;
  lock.unlock();
  if (polling_callers_ == 0 && !stopping_ && !activate_all_) {
    sleep_on(watched_, pause);
    take_wakeup(watched_[0]);
    // Serving a peer's read gives no completion, so a readable descriptor is the only sign of it.
    fabric_was_readable_ = std::any_of(watched_.begin() + 2, watched_.end(),
                                       [](const pollfd& entry) { return entry.revents != 0; });
  }
  asleep_ = false;
  return true;
}

void Worker::take_wakeup(const pollfd& signal) {
  if (eventfd_t ignored = 0; signal.revents != 0) {
    eventfd_read(wakeup_.get(), &ignored);
  }
}

Duration Worker::plan_sleep() {
  if (now_ < awake_until_ || has_posted_) {
    return Duration::zero();
  }
  bool must_poll = !active_.empty();
  for (const auto& domain : domains_) {
    must_poll |= domain->needs_polling();
    if (!domain->may_sleep()) {
      return Duration::zero();
    }
  }
  rounds_ = 0;  // Whatever ends the sleep, the next round looks at the sockets.
  const Duration until_tick = next_tick_ - now_;
  const Duration back_off = std::clamp<Duration>((now_ - last_work_) / 16, 1us, longest_poll_gap);
  return must_poll ? std::min(until_tick, back_off) : until_tick;
}

bool Worker::run_round() {
  now_ = base::Clock::now();
  bool worked = has_posted_ && run_posted();
  if (activate_all_.load(std::memory_order_relaxed) && activate_all_.exchange(false)) {
    for (const auto& [task, owner] : tasks_) {
      activate(*task);
    }
  }
  const bool tick_due = now_ >= next_tick_;
  if (rounds_++ % rounds_per_socket_poll == 0 || now_ < messages_until_ || tick_due) {
    worked |= poll_sockets();
  }
  for (const auto& domain : domains_) {
    worked |= domain->poll();
  }
  worked |= advance_tasks();
  if (tick_due) {
    tick();
    worked |= advance_tasks();
  }
  if (!retired_.empty()) {
    sweep();
  }
  if (worked) {
    last_work_ = now_ = base::Clock::now();
    stay_awake(spin_time);
  }
  return worked;
}

bool Worker::run_posted() {
  {
    const std::lock_guard lock(posted_mutex_);
    running_posted_.swap(posted_);
    has_posted_ = false;
  }
  for (const auto& action : running_posted_) {
    try {
      action();
    } catch (...) {
      log_(LogLevel::error, base::current_error().what());
    }
  }
  running_posted_.clear();
  return true;
}

template <typename Call>
void Worker::guarded(Task& task, Call call) {
  if (task.retired_) {
    return;
  }
  try {
    call();
  } catch (...) {
    if (!task.retired_) {
      task.close(base::current_error());
    }
  }
}

bool Worker::poll_sockets() {
  std::array<epoll_event, 64> events;  // NOLINT(*-member-init)
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), 0);
  bool worked = false;
  for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
    Task& task = *static_cast<Task*>(event.data.ptr);
    if (event.events != EPOLLOUT) {
      guarded(task, [&] { worked |= task.on_readable(); });
    }
    activate(task);
  }
  return worked;
}

bool Worker::advance_tasks() {
  bool worked = false;
  advancing_.swap(active_);
  for (Task* task : advancing_) {
    task->active_ = false;
    guarded(*task, [&] {
      const Activity activity = task->advance();
      worked |= activity.worked;
      if (activity.unfinished) {
        activate(*task);
      }
    });
  }
  advancing_.clear();
  return worked;
}

void Worker::advance(Task& task) {
  guarded(task, [&] {
    if (task.advance().unfinished) {
      activate(task);
    }
  });
}

void Worker::tick() {
  next_tick_ = now_ + longest_tick_gap;
  for (const auto& domain : domains_) {
    domain->poll_connections();
  }
  // A task may add other tasks, which would invalidate an iterator over the map.
  for (const auto& [task, owner] : tasks_) {
    advancing_.push_back(task);
  }
  for (Task* task : advancing_) {
    guarded(*task, [&] { tick_by(task->on_tick(now_)); });
  }
  advancing_.clear();
}

void Worker::expect_messages() { messages_until_ = now_ + spin_time; }

void Worker::adopt_task(std::unique_ptr<Task> task, const base::Fd& socket) {
  if (stopping_) {
    throw context_destroyed();
  }
  Task& adopted = *task;
  epoll_event event{EPOLLIN, {.ptr = &adopted}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, socket.get(), &event) != 0) {
    throw base::system_error("watch a socket");
  }
  adopted.fd_ = socket.get();
  adopted.events_ = EPOLLIN;
  tasks_.emplace(&adopted, std::move(task));
  now_ = base::Clock::now();
  tick_by(adopted.on_tick(now_));
  activate(adopted);
}

void Worker::retire(Task& task) noexcept {
  if (!std::exchange(task.retired_, true)) {
    epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, task.fd_, nullptr);
    retired_.push_back(&task);
  }
}

void Worker::activate(Task& task) {
  if (!task.retired_ && !std::exchange(task.active_, true)) {
    active_.push_back(&task);
  }
}

void Worker::watch(Task& task, bool readable, bool writable) {
  const std::uint32_t wanted = (readable ? EPOLLIN : 0U) | (writable ? EPOLLOUT : 0U);
  if (!task.retired_ && std::exchange(task.events_, wanted) != wanted) {
    epoll_event event{wanted, {.ptr = &task}};
    epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, task.fd_, &event);
  }
}

std::shared_ptr<fabric::Domain> Worker::domain(const fabric::Provider& provider) {
  for (const auto& domain : domains_) {
    if (domain->provider().identity == provider.identity && !provider.offer.host_only()) {
      return domain;
    }
  }
  auto opened = std::make_shared<fabric::Domain>(provider);
  log_(LogLevel::debug, "lane ", index_, " opened ", provider.offer.name, " on ", provider.nic);
  return domains_.emplace_back(std::move(opened));
}

void Worker::sweep() {
  for (Task* task : retired_) {
    std::erase(active_, task);
    tasks_.erase(task);
  }
  retired_.clear();
  std::erase_if(domains_, [](const auto& domain) {
    return domain->provider().offer.host_only() && domain.use_count() == 1;
  });
}

}  // namespace yonder::peer

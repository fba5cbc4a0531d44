#pragma once

#include <poll.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <vector>

#include "base/clock.hpp"
#include "base/fd.hpp"
#include "base/latch.hpp"
#include "base/log.hpp"
#include "fabric/domain.hpp"

namespace yonder::peer {

/// The result of advancing a task.
struct Activity {
  bool worked = false;
  /// The task must be advanced again, though no file descriptor will signal that.
  bool unfinished = false;

  Activity& operator|=(Activity other) {
    worked |= other.worked;
    unfinished |= other.unfinished;
    return *this;
  }
};

/// A handler for one socket, which a Worker owns. All its calls are made under the worker's lock.
/// If one of them throws, the worker passes the error to close().
class Task {
 public:
  virtual ~Task() = default;

  /// Returns whether it received real work, as opposed to housekeeping such as a ping.
  virtual bool on_readable() = 0;
  /// Runs after on_readable(), on_tick() and Worker::activate(), and when the socket has room.
  virtual Activity advance() = 0;
  /// Returns the latest time at which it should be called again.
  virtual base::Time on_tick(base::Time now) = 0;
  /// It must call Worker::retire().
  virtual void close(const Error& why) noexcept = 0;

 private:
  friend class Worker;
  int fd_ = -1;
  std::uint32_t events_ = 0;
  bool active_ = false;
  bool retired_ = false;
};

/// An event loop with its domains and tasks. Its thread sleeps when idle. A caller of wait() runs
/// the loop in the thread's place, so that a small transfer needs no switch between threads.
class Worker {
 public:
  /// Takes the worker's lock, with priority over the threads that are polling.
  class Lock {
   public:
    explicit Lock(Worker& worker);

   private:
    std::unique_lock<std::mutex> lock_;
  };

  Worker(unsigned index, const base::Logger& log);
  ~Worker();

  // Any thread may call these, without the lock.

  /// Runs `action` soon, under the lock. It is dropped if the worker has stopped.
  void post(std::function<void()> action);
  /// Runs the loop, or sleeps, until the latch is set or the deadline passes. Returns
  /// latch.is_set().
  bool wait(base::Latch& latch, base::Time deadline);
  /// Call this after starting work under the lock, because the thread may have gone to sleep
  /// before.
  void wake_if_asleep();
  /// Makes every task advance soon. Unlike post(), it allocates nothing.
  void activate_all();
  /// Closes all tasks and domains, and joins the thread.
  void stop(const Error& why);

  // The caller of the following functions holds the lock.

  [[nodiscard]] unsigned index() const { return index_; }
  [[nodiscard]] bool stopped() const { return stopping_; }
  /// Returns the time at which the current round began.
  [[nodiscard]] base::Time now() const { return now_; }
  void set_now(base::Time now) { now_ = now; }

  template <typename Kind>
  Kind& adopt(std::unique_ptr<Kind> task, const base::Fd& socket) {
    Kind& result = *task;
    adopt_task(std::move(task), socket);
    return result;
  }
  /// Stops watching the task's socket, so call it before closing the socket. The task is destroyed
  /// after this round.
  void retire(Task& task) noexcept;
  void activate(Task& task);
  void watch(Task& task, bool readable, bool writable);
  /// Advances the task right now.
  void advance(Task& task);
  void tick_by(base::Time time) { next_tick_ = std::min(next_tick_, time); }
  /// Polls the sockets in every round for a while, because messages are on the critical path.
  void expect_messages();
  /// Keeps polling for that long, because operations will come that no file descriptor signals.
  void stay_awake(Duration duration) { awake_until_ = std::max(awake_until_, now_ + duration); }
  /// Counts large transfers' steps in flight. While there are any, a caller that stops polling
  /// wakes the thread at once, so that they do not stall.
  void add_bulk(int steps) { bulk_.store(bulk_.load() + steps, std::memory_order_relaxed); }

  /// Returns the provider's domain, which is opened on first use. A host-only provider gets a new
  /// domain for each call, which lasts as long as the caller keeps it.
  std::shared_ptr<fabric::Domain> domain(const fabric::Provider& provider);
  [[nodiscard]] const std::vector<std::shared_ptr<fabric::Domain>>& domains() const {
    return domains_;
  }

 private:
  void adopt_task(std::unique_ptr<Task> task, const base::Fd& socket);
  void run();
  /// Returns false if there was nothing to do, yet it is too early to sleep.
  bool work_or_sleep();
  void take_wakeup(const pollfd& signal);
  /// Returns how long the thread may sleep now.
  Duration plan_sleep();
  [[nodiscard]] bool caller_is_polling() const;
  bool poll_until(base::Latch& latch, base::Time deadline);
  void wake();

  bool run_round();
  bool run_posted();
  bool poll_sockets();
  bool advance_tasks();
  void tick();
  void sweep();
  template <typename Call>
  void guarded(Task& task, Call call);

  const unsigned index_;
  const base::Logger& log_;
  base::Fd epoll_;
  base::Fd wakeup_;

  std::mutex mutex_;
  std::atomic<unsigned> contenders_ = 0;
  std::vector<std::shared_ptr<fabric::Domain>> domains_;
  std::unordered_map<Task*, std::unique_ptr<Task>> tasks_;
  std::vector<Task*> active_;
  std::vector<Task*> advancing_;
  std::vector<Task*> retired_;
  unsigned rounds_ = 0;
  base::Time now_ = base::Clock::now();
  base::Time last_work_{};
  base::Time awake_until_{};
  base::Time messages_until_{};
  base::Time next_tick_{};

  std::mutex posted_mutex_;
  std::vector<std::function<void()>> posted_;
  std::vector<std::function<void()>> running_posted_;
  std::atomic<bool> has_posted_ = false;
  std::atomic<bool> activate_all_ = false;

  std::atomic<unsigned> polling_callers_ = 0;
  std::atomic<unsigned> sleepers_ = 0;
  std::atomic<int> bulk_ = 0;
  std::atomic<base::Time> caller_left_{};
  std::atomic<bool> asleep_ = false;
  std::atomic<bool> stopping_ = false;

  // Only the worker's own thread uses these.
  std::vector<pollfd> watched_;
  bool fabric_was_readable_ = false;
  std::thread thread_;
};

}  // namespace yonder::peer

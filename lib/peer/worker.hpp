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
#include "base/event.hpp"
#include "base/fd.hpp"
#include "base/log.hpp"
#include "fabric/domain.hpp"

namespace yonder::peer {

/// What one round of work came to.
struct Activity {
  bool worked = false;
  bool unfinished = false;  ///< It must be advanced again, though no descriptor will say so.

  Activity& operator|=(Activity other) {
    worked |= other.worked;
    unfinished |= other.unfinished;
    return *this;
  }
};

/// Something that lives on a Worker, with one socket. All its calls are made under the worker's
/// lock. What they throw goes to close().
class Task {
 public:
  virtual ~Task() = default;

  /// Returns whether that was work, as opposed to housekeeping.
  virtual bool on_readable() = 0;
  /// Runs after on_readable(), on_tick() and Worker::activate(), and when the socket has room.
  virtual Activity advance() = 0;
  /// Returns when to be called again, at the latest.
  virtual base::Time on_tick(base::Time now) = 0;
  /// Must end in Worker::retire().
  virtual void close(const Error& why) noexcept = 0;

 private:
  friend class Worker;
  int fd_ = -1;
  std::uint32_t events_ = 0;
  bool active_ = false;
  bool retired_ = false;
};

/// An event loop with its domains and tasks. Its thread sleeps when idle and stands aside while a
/// caller of wait() runs the loop, so that a small transfer pays for no hand-off.
class Worker {
 public:
  /// Takes the worker ahead of the threads that poll it.
  class Lock {
   public:
    explicit Lock(Worker& worker);

   private:
    std::unique_lock<std::mutex> lock_;
  };

  Worker(unsigned index, const base::Logger& log);
  ~Worker();

  // Any thread may call these, without the lock.

  /// Runs `job` under the lock, soon. It is dropped once the worker has stopped.
  void post(std::function<void()> job);
  /// Runs the loop, or sleeps, until the event or the deadline. Returns event.is_set().
  bool wait(base::Event& event, base::Time deadline);
  /// Call after starting work under the lock: the thread may be sleeping on older plans.
  void nudge();
  /// Has every task advanced soon. Unlike post(), it allocates nothing.
  void poke();
  /// Closes all tasks and domains, and joins the thread.
  void stop(const Error& why);

  // These need the lock.

  [[nodiscard]] unsigned index() const { return index_; }
  [[nodiscard]] bool stopped() const { return stopping_; }
  /// As of the current round.
  [[nodiscard]] base::Time now() const { return now_; }
  void set_now(base::Time now) { now_ = now; }

  template <typename Kind>
  Kind& adopt(std::unique_ptr<Kind> task, const base::Fd& socket) {
    Kind& result = *task;
    adopt_task(std::move(task), socket);
    return result;
  }
  /// Stops watching its socket, so call it before closing that. It is destroyed after this round.
  void retire(Task& task) noexcept;
  void activate(Task& task);
  void watch(Task& task, bool readable, bool writable);
  /// Advances the task right now.
  void advance(Task& task);
  void tick_by(base::Time time) { next_tick_ = std::min(next_tick_, time); }
  /// Polls the sockets in every round for a while, because messages are on the critical path.
  void expect_messages();
  /// Keeps polling for that long, because operations will come that no descriptor announces.
  void stay_awake(Duration duration) { awake_until_ = std::max(awake_until_, now_ + duration); }
  /// Counts large transfers' steps, which must not stall when a waiting caller leaves.
  void add_bulk(int steps) { bulk_.store(bulk_.load() + steps, std::memory_order_relaxed); }

  /// Opens it on first use. A host-only provider gets a new one each time, which lasts as long as
  /// the caller keeps it.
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
  /// How long the thread may sleep now.
  Duration plan_sleep();
  [[nodiscard]] bool caller_is_driving() const;
  bool drive(base::Event& event, base::Time deadline);
  void wake();

  bool run_round();
  bool run_jobs();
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

  std::mutex jobs_mutex_;
  std::vector<std::function<void()>> jobs_;
  std::vector<std::function<void()>> running_jobs_;
  std::atomic<bool> has_jobs_ = false;
  std::atomic<bool> poked_ = false;

  std::atomic<unsigned> drivers_ = 0;
  std::atomic<unsigned> sleepers_ = 0;
  std::atomic<int> bulk_ = 0;
  std::atomic<base::Time> driver_left_{};
  std::atomic<bool> asleep_ = false;
  std::atomic<bool> stopping_ = false;

  // The thread's own.
  std::vector<pollfd> watched_;
  bool fabric_stirred_ = false;
  std::thread thread_;
};

}  // namespace yonder::peer

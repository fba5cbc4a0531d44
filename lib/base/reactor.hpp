#pragma once

#include <poll.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <unordered_set>
#include <vector>

#include "base/clock.hpp"
#include "base/fd.hpp"
#include "base/mutex.hpp"
#include "yonder/error.hpp"

namespace yonder::base {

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

class Reactor;

/// A state machine that a Reactor runs. None of its calls may block. If one of them throws, the
/// reactor passes the error to fail().
class Task : public std::enable_shared_from_this<Task> {
 public:
  /// `failure` is what the work threw, or null.
  using Continuation = std::function<void(const Error* failure)>;

  explicit Task(Reactor& reactor) : reactor_(reactor) {}
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  virtual ~Task() = default;

  /// Makes the task advance soon. Unlike the other functions, any thread may call this.
  void wake();
  void activate();
  /// Runs `work` on the executor, and then `then` in the loop unless the task has retired.
  void offload(const void* strand, std::function<void()> work, Continuation then);

  [[nodiscard]] Reactor& reactor() const { return reactor_; }
  [[nodiscard]] unsigned offloads() const { return offloads_; }

 protected:
  /// Returns whether it received real work, as opposed to housekeeping such as a ping.
  virtual bool on_readable() { return false; }
  /// Like on_readable(), but it must handle everything that has arrived.
  virtual void catch_up() { on_readable(); }
  /// Runs after any other call, after wake() and activate(), and when the socket has room.
  virtual Activity advance() = 0;
  /// Returns the latest time at which it should be called again.
  virtual Time on_tick(Time /*now*/) { return Time::max(); }
  /// The task must retire, now or later.
  virtual void fail(const Error& why) noexcept = 0;

  void watch(const Fd& socket, bool readable, bool writable);
  /// Call this before closing the socket or handing it on.
  void unwatch() noexcept;
  /// The reactor makes no further call, and drops the task after this round.
  void retire() noexcept;

 private:
  friend class Reactor;

  Reactor& reactor_;
  int fd_ = -1;
  std::uint32_t events_ = 0;
  unsigned offloads_ = 0;
  bool active_ = false;
  bool retired_ = false;
  std::atomic<bool> woken_ = false;
};

/// The sockets, timers and mail of an event loop. Its owner decides which thread runs it, and when.
class Reactor {
 public:
  Reactor();

  // Any thread may call these.

  /// Runs `action`, which must not throw, in the loop. Returns false if the loop has stopped.
  bool post(std::function<void()> action) EXCLUDES(mail_mutex_);
  /// Makes every task's on_tick() run by that time.
  void tick_by(Time time);
  /// Ends the sleep of the loop's thread.
  void signal();
  void signal_if_asleep();

  // One thread at a time calls the rest.

  /// Returns the time at which the current round began.
  [[nodiscard]] Time now() const { return now_; }
  Time update_now() { return now_ = Clock::now(); }
  [[nodiscard]] Time next_tick() const { return next_tick_; }
  [[nodiscard]] bool has_mail() const { return has_mail_; }
  [[nodiscard]] bool has_active_tasks() const { return !active_.empty(); }
  /// Whether every task has retired, and no work of theirs is on the executor.
  [[nodiscard]] bool is_finished() const { return tasks_.empty() && offloads_ == 0; }

  void adopt(const std::shared_ptr<Task>& task);
  /// Advances the task right now.
  void advance(Task& task);
  void fail_tasks(const Error& why);
  /// Runs the mail one last time, and refuses more.
  void stop() EXCLUDES(mail_mutex_);

  // The parts of a round. The two that poll and advance return whether real work was done.
  void take_mail() EXCLUDES(mail_mutex_);
  bool poll_sockets();
  bool advance_tasks();
  void tick();
  /// Returns whether any task had retired.
  bool drop_retired();
  /// Has every task handle all that its socket has received.
  void catch_up();

  /// Sleeps until a socket, mail or the next tick needs the loop. Returns false if the process was
  /// stopped and continued meanwhile.
  bool sleep();

  /// From now on, signal_if_asleep() ends the sleep() below.
  void begin_sleep() { asleep_ = true; }

  // These two touch no task, so the loop's thread may call them while another runs a round.
  /// Sleeps until a socket, mail, the next tick, `also` or the deadline needs the loop. It
  /// overwrites the first entry of `also`.
  void sleep(std::vector<pollfd>& also, Time deadline);
  void await_signal(Duration timeout);

 private:
  friend class Task;

  template <typename Call>
  void guarded(Task& task, Call call);
  void clear_signal();

  Fd epoll_;
  Fd signal_;
  std::atomic<bool> asleep_ = false;
  std::atomic<Time> next_tick_{};
  Time now_ = Clock::now();

  std::unordered_set<std::shared_ptr<Task>> tasks_;
  std::vector<Task*> active_;
  std::vector<Task*> advancing_;
  std::vector<Task*> retired_;
  unsigned offloads_ = 0;

  Mutex mail_mutex_;
  std::atomic<bool> has_mail_ = false;
  bool stopped_ GUARDED_BY(mail_mutex_) = false;
  std::vector<std::function<void()>> posted_ GUARDED_BY(mail_mutex_);
  std::vector<std::shared_ptr<Task>> woken_ GUARDED_BY(mail_mutex_);
  // The mail is swapped with these, so that neither side allocates in the steady state.
  std::vector<std::function<void()>> taken_posted_;
  std::vector<std::shared_ptr<Task>> taken_woken_;
};

}  // namespace yonder::base

#include "base/executor.hpp"

#include <deque>
#include <list>
#include <unordered_map>

#include "base/mutex.hpp"
#include "base/process.hpp"
#include "base/thread.hpp"
#include "yonder/error.hpp"

namespace yonder::base {
namespace {

/// This many strands can stall at once before they delay the others.
constexpr unsigned most_executor_threads = 64;
/// Work that has run for this long counts as stalled. Apart from such work, two threads run at
/// once, so that a burst of short work starts no more.
constexpr Duration stall_time = std::chrono::milliseconds(5);
constexpr Duration executor_idle_time = std::chrono::seconds(1);

class Executor {
 public:
  void add(const void* strand, std::function<void()> work) EXCLUDES(mutex_) {
    const Lock lock(mutex_);
    const auto [entry, is_new] = strands_.try_emplace(strand);
    entry->second.push_back(std::move(work));
    if (is_new) {
      ready_.push_back(strand);
      has_work_.notify_one();
    }
    if (threads_ == 0) {
      add_thread();
    }
  }

 private:
  // Without a new thread the work waits for one that runs already, or for the next call.
  void add_thread() REQUIRES(mutex_) {
    try {
      start_thread("yonder-executor", [this] { serve(); }).detach();
      ++threads_;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    }
  }

  void serve() EXCLUDES(mutex_) {
    const Lock lock(mutex_);
    while (await_work()) {
      const void* strand = ready_.front();
      ready_.pop_front();
      // One thread always stays free, so that it can start another if the rest stall.
      const auto start = starts_.insert(starts_.begin(), Clock::now());
      if (starts_.size() == threads_ && threads_ < most_executor_threads) {
        add_thread();
      }
      std::deque<std::function<void()>>& queue = strands_.at(strand);
      std::function<void()> work = std::move(queue.front());
      queue.pop_front();
      mutex_.unlock();
      std::exchange(work, nullptr)();
      mutex_.lock();
      starts_.erase(start);
      queue.empty() ? void(strands_.erase(strand)) : ready_.push_back(strand);
    }
    --threads_;
    has_work_.notify_all();
  }

  /// Returns false if this thread should end.
  bool await_work() REQUIRES(mutex_) {
    const Time idle_until = after(executor_idle_time);
    while (true) {
      const Time now = Clock::now();
      if (!ready_.empty()) {
        const Time turn = starts_.size() < 2 ? now : *std::next(starts_.begin()) + stall_time;
        if (now >= turn) {
          return true;
        }
        has_work_.wait_until(mutex_, turn);
      } else if (now >= idle_until && (starts_.empty() || threads_ > starts_.size() + 1)) {
        return false;
      } else {
        has_work_.wait_until(mutex_, after(now, executor_idle_time));
      }
    }
  }

  Mutex mutex_;
  CondVar has_work_;
  /// The strands that have work queued or running.
  std::unordered_map<const void*, std::deque<std::function<void()>>> strands_ GUARDED_BY(mutex_);
  /// Those of them that no thread is running.
  std::deque<const void*> ready_ GUARDED_BY(mutex_);
  /// When the running work started, newest first.
  std::list<Time> starts_ GUARDED_BY(mutex_);
  unsigned threads_ GUARDED_BY(mutex_) = 0;
};

PerProcess<Executor> executor;

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
void run_blocking(const void* strand, std::function<void()> work) noexcept {
  executor.get().add(strand, std::move(work));
}

}  // namespace yonder::base

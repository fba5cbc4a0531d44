#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>

#include "transfer/job.hpp"

namespace yonder::transfer {

/// Runs completion callbacks on a thread of their own, where they may block and call the library
/// without holding up any peer.
class Callbacks {
 public:
  /// Runs the job's callback here and now.
  static void run(Job& job) noexcept;

  Callbacks() = default;
  Callbacks(const Callbacks&) = delete;
  Callbacks& operator=(const Callbacks&) = delete;
  ~Callbacks() { stop(); }

  /// Starts the thread if need be. Call it before a job gets a callback.
  void prepare();
  void enqueue(std::shared_ptr<Job> job);
  /// Runs what is queued, then ends the thread. A callback itself may call this.
  void stop() noexcept;

 private:
  /// Shared with the thread, which outlives this object when a callback destroys the context.
  struct Backlog {
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<std::shared_ptr<Job>> jobs;
    bool stopping = false;
  };

  static void serve(Backlog& backlog);

  std::shared_ptr<Backlog> backlog_ = std::make_shared<Backlog>();
  std::thread thread_;
};

}  // namespace yonder::transfer

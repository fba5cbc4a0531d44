#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <thread>

#include "base/mutex.hpp"

namespace yonder::engine {

/// Runs completion callbacks on a thread of their own, where they may block and call the library
/// without holding up any peer.
class Callbacks {
 public:
  Callbacks() = default;
  Callbacks(const Callbacks&) = delete;
  Callbacks& operator=(const Callbacks&) = delete;
  ~Callbacks() { stop(); }

  /// Starts the thread if need be. Call it before an operation gets a callback.
  void prepare();
  /// `call` must not throw.
  void enqueue(std::function<void()> call);
  /// Runs what is queued, then ends the thread. A callback itself may call this.
  void stop() noexcept;

 private:
  /// Shared with the thread, which outlives this object when a callback destroys the context.
  struct Backlog {
    /// Returns null once it is stopping and empty.
    std::function<void()> take() EXCLUDES(mutex);

    base::Mutex mutex;
    base::CondVar changed;
    std::deque<std::function<void()>> calls GUARDED_BY(mutex);
    bool stopping GUARDED_BY(mutex) = false;
    std::thread thread GUARDED_BY(mutex);
  };

  const std::shared_ptr<Backlog> backlog_ = std::make_shared<Backlog>();
};

}  // namespace yonder::engine

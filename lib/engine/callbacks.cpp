#include "engine/callbacks.hpp"

#include "base/thread.hpp"

namespace yonder::engine {

std::function<void()> Callbacks::Backlog::take() {
  const base::Lock lock(mutex);
  while (!stopping && calls.empty()) {
    changed.wait(mutex);
  }
  if (calls.empty()) {
    return nullptr;
  }
  std::function<void()> call = std::move(calls.front());
  calls.pop_front();
  return call;
}

void Callbacks::prepare() {
  const base::Lock lock(backlog_->mutex);
  if (!backlog_->thread.joinable() && !backlog_->stopping) {
    backlog_->thread = base::start_thread("yonder-callback", [backlog = backlog_] {
      while (const std::function<void()> call = backlog->take()) {
        call();
      }
    });
  }
}

void Callbacks::enqueue(std::function<void()> call) {
  {
    const base::Lock lock(backlog_->mutex);
    if (!backlog_->stopping) {
      backlog_->calls.push_back(std::move(call));
      backlog_->changed.notify_one();
      return;
    }
  }
  call();
}

void Callbacks::stop() noexcept {
  std::thread thread;
  {
    const base::Lock lock(backlog_->mutex);
    backlog_->stopping = true;
    backlog_->changed.notify_one();
    thread.swap(backlog_->thread);
  }
  base::finish_thread(thread);
}

}  // namespace yonder::engine

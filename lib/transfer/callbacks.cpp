#include "transfer/callbacks.hpp"

#include <utility>

#include "base/error.hpp"
#include "base/signals.hpp"
#include "peer/node.hpp"
#include "peer/session.hpp"

namespace yonder::transfer {

void Callbacks::run(Job& job) noexcept {
  try {
    std::exchange(job.callback, nullptr)(job.error ? &*job.error : nullptr);
  } catch (...) {
    job.session->node().log(LogLevel::error,
                            "a transfer's callback threw: ", base::current_error().what());
  }
}

void Callbacks::prepare() {
  const std::lock_guard lock(backlog_->mutex);
  if (!thread_.joinable() && !backlog_->stopping) {
    thread_ = base::start_thread("yonder-callback", [backlog = backlog_] { serve(*backlog); });
  }
}

void Callbacks::enqueue(std::shared_ptr<Job> job) {
  std::unique_lock lock(backlog_->mutex);
  if (backlog_->stopping) {
    lock.unlock();
    run(*job);
    return;
  }
  backlog_->jobs.push_back(std::move(job));
  backlog_->changed.notify_one();
}

void Callbacks::serve(Backlog& backlog) {
  while (true) {
    std::shared_ptr<Job> job;
    {
      std::unique_lock lock(backlog.mutex);
      backlog.changed.wait(lock, [&] { return backlog.stopping || !backlog.jobs.empty(); });
      if (backlog.jobs.empty()) {
        return;
      }
      job = std::move(backlog.jobs.front());
      backlog.jobs.pop_front();
    }
    run(*job);
  }
}

void Callbacks::stop() noexcept {
  std::thread thread;
  {
    const std::lock_guard lock(backlog_->mutex);
    backlog_->stopping = true;
    backlog_->changed.notify_one();
    thread.swap(thread_);
  }
  base::finish_thread(thread);
}

}  // namespace yonder::transfer

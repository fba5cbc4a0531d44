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
  const std::lock_guard lock(inbox_->mutex);
  if (!thread_.joinable() && !inbox_->stopping) {
    thread_ = base::start_thread("yonder-callback", [inbox = inbox_] { serve(*inbox); });
  }
}

void Callbacks::enqueue(std::shared_ptr<Job> job) {
  std::unique_lock lock(inbox_->mutex);
  if (inbox_->stopping) {
    lock.unlock();
    run(*job);
    return;
  }
  inbox_->jobs.push_back(std::move(job));
  inbox_->changed.notify_one();
}

void Callbacks::serve(Inbox& inbox) {
  while (true) {
    std::shared_ptr<Job> job;
    {
      std::unique_lock lock(inbox.mutex);
      inbox.changed.wait(lock, [&] { return inbox.stopping || !inbox.jobs.empty(); });
      if (inbox.jobs.empty()) {
        return;
      }
      job = std::move(inbox.jobs.front());
      inbox.jobs.pop_front();
    }
    run(*job);
  }
}

void Callbacks::stop() noexcept {
  std::thread thread;
  {
    const std::lock_guard lock(inbox_->mutex);
    inbox_->stopping = true;
    inbox_->changed.notify_one();
    thread.swap(thread_);
  }
  if (thread.get_id() == std::this_thread::get_id()) {
    thread.detach();
  } else if (thread.joinable()) {
    thread.join();
  }
}

}  // namespace yonder::transfer

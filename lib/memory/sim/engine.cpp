#include "memory/sim/engine.hpp"

#include <pthread.h>
#include <sched.h>

#include <cstring>
#include <thread>

#include "base/error.hpp"
#include "base/signals.hpp"

namespace yonder::memory::sim {
namespace {

constexpr std::size_t usual_backlog = 1024;

void move_bytes(const Copy& copy) {
  if (copy.size > 0) {
    std::memmove(copy.to, copy.from, copy.size);
  }
}

}  // namespace

class Engine::EngineStream final : public Stream {
 public:
  explicit EngineStream(Engine& engine) : engine_(engine) {}
  ~EngineStream() override { drain(); }

  void copy(const Copy& copy) override {
    last_ = engine_.issue({engine_.space_.translate(copy, Space::HostMemory::any), {}, &faulted_});
  }

  void copy_all(std::span<const Copy> copies, std::uint64_t total) override {
    if (copies.empty()) {
      return;
    }
    engine_.space_.require_pinned(copies.data(), copies.size_bytes());
    std::uint64_t sum = 0;
    for (const Copy& copy : copies) {
      sum += engine_.space_.translate(copy, Space::HostMemory::pinned).size;
    }
    if (sum != total) {
      base::fail(ErrorCode::invalid_argument, "a copy list holds ", sum, " bytes, not ", total);
    }
    last_ = engine_.issue({{}, copies, &faulted_});
  }

  Ticket mark() override { return last_; }

  bool reached(Ticket ticket) override {
    if (engine_.finished_.load(std::memory_order_acquire) < ticket) {
      std::this_thread::yield();  // Unlike a GPU, the engine may need the poller's core.
      return false;
    }
    if (faulted_) {
      base::fail(ErrorCode::device_failure,
                 "a kernel on sim faulted: its list or its memory changed while it ran");
    }
    return true;
  }

  void drain() noexcept override { engine_.wait_for(last_); }

 private:
  Engine& engine_;
  Ticket last_ = 0;
  std::atomic<bool> faulted_ = false;
};

std::unique_ptr<Stream> Engine::open_stream() { return std::make_unique<EngineStream>(*this); }

Stream::Ticket Engine::issue(const Job& job) {
  if (origin_.inherited()) {
    base::fail(ErrorCode::device_failure, "a forked child cannot use its parent's sim memory");
  }
  std::unique_lock lock(mutex_);
  if (!started_) {
    jobs_.reserve(usual_backlog);
    base::start_thread("yonder-sim", [this] { serve(); }).detach();
    started_ = true;
  }
  jobs_.push_back(job);
  const Stream::Ticket ticket = ++issued_;
  lock.unlock();
  has_jobs_.notify_one();
  return ticket;
}

void Engine::wait_for(Stream::Ticket ticket) {
  if (finished_ < ticket && !origin_.inherited()) {
    std::unique_lock lock(mutex_);
    has_finished_.wait(lock, [&] { return finished_ >= ticket; });
  }
}

void Engine::run(const Job& job) const {
  move_bytes(job.single);
  try {
    for (const Copy& copy : job.list) {
      move_bytes(space_.translate(copy, Space::HostMemory::pinned));
    }
  } catch (const std::exception&) {
    *job.faulted = true;
  }
}

void Engine::serve() {
  // A batch thread does not preempt its waker, which would make small copies look synchronous.
  const sched_param priority{};
  pthread_setschedparam(pthread_self(), SCHED_BATCH, &priority);

  std::vector<Job> taken;
  taken.reserve(usual_backlog);
  std::unique_lock lock(mutex_);
  while (true) {
    has_jobs_.wait(lock, [&] { return !jobs_.empty(); });
    taken.swap(jobs_);
    for (const Job& job : taken) {
      lock.unlock();
      run(job);
      lock.lock();
      ++finished_;
      has_finished_.notify_all();
    }
    taken.clear();
  }
}

}  // namespace yonder::memory::sim

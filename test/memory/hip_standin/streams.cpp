#include <cstring>
#include <thread>

#include "base/signals.hpp"
#include "memory/process.hpp"
#include "standin.hpp"

struct ihipStream_t {
  int device;
  std::uint64_t last_place = 0;
};

struct ihipEvent_t {
  int device;
  std::uint64_t place = 0;
};

namespace standin {
namespace {

yonder::memory::PerProcess<Queue> queue;

}  // namespace

Queue& Queue::instance() { return queue.get(); }

std::uint64_t Queue::push(std::function<void()> work) {
  const std::lock_guard lock(mutex_);
  if (pushed_ == 0) {
    yonder::base::start_thread("hip-standin", [this] { serve(); }).detach();
  }
  waiting_.push_back(std::move(work));
  changed_.notify_all();
  return ++pushed_;
}

hipError_t Queue::query(std::uint64_t place) {
  std::this_thread::yield();  // Unlike a GPU, the queue's thread may need the poller's core.
  const std::lock_guard lock(mutex_);
  if (faulted_) {
    return report(hipErrorIllegalAddress);
  }
  return report(finished_ >= place ? hipSuccess : hipErrorNotReady);
}

hipError_t Queue::wait(std::uint64_t place) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return finished_ >= place; });
  return report(faulted_ ? hipErrorIllegalAddress : hipSuccess);
}

void Queue::finish() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this, last = pushed_] { return finished_ >= last; });
}

void Queue::serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return !waiting_.empty(); });
    const std::function<void()> work = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    bool faulted = false;
    try {
      work();
    } catch (const yonder::Error&) {
      faulted = true;
    }
    lock.lock();
    faulted_ |= faulted;
    ++finished_;
    changed_.notify_all();
  }
}

hipError_t enqueue(hipStream_t stream, std::function<void()> work) {
  if (stream == nullptr || stream->device != current_device()) {
    return report(hipErrorInvalidHandle);
  }
  stream->last_place = Queue::instance().push(std::move(work));
  return hipSuccess;
}

}  // namespace standin

using standin::Queue;
using standin::report;

hipError_t hipDeviceGetStreamPriorityRange(int* leastPriority, int* greatestPriority) {
  *leastPriority = 1;
  *greatestPriority = -1;
  return hipSuccess;
}

hipError_t hipStreamCreateWithPriority(hipStream_t* stream, unsigned int flags, int /*priority*/) {
  if (flags != hipStreamNonBlocking) {
    return report(hipErrorInvalidValue);
  }
  *stream = new ihipStream_t{standin::current_device()};
  return hipSuccess;
}

hipError_t hipStreamQuery(hipStream_t stream) {
  return Queue::instance().query(stream == nullptr ? 0 : stream->last_place);
}

hipError_t hipStreamSynchronize(hipStream_t stream) {
  return Queue::instance().wait(stream == nullptr ? 0 : stream->last_place);
}

hipError_t hipMemcpyAsync(void* dst, const void* src, size_t sizeBytes, hipMemcpyKind /*kind*/,
                          hipStream_t stream) {
  try {
    const yonder::memory::Copy copy = standin::space().translate(
        {static_cast<std::byte*>(dst), static_cast<const std::byte*>(src), sizeBytes},
        yonder::memory::sim::Space::HostMemory::any);
    return standin::enqueue(stream, [copy] { std::memcpy(copy.to, copy.from, copy.size); });
  } catch (const yonder::Error&) {
    return report(hipErrorInvalidValue);
  }
}

hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned /*flags*/) {
  *event = new ihipEvent_t{standin::current_device()};
  return hipSuccess;
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
  if (stream == nullptr || stream->device != event->device) {
    return report(hipErrorInvalidHandle);
  }
  event->place = stream->last_place;
  return hipSuccess;
}

hipError_t hipEventQuery(hipEvent_t event) { return Queue::instance().query(event->place); }

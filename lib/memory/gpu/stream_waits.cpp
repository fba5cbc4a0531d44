#include "memory/gpu/stream_waits.hpp"

#include <algorithm>
#include <utility>

#include "base/process.hpp"
#include "base/thread.hpp"

namespace yonder::memory::gpu {
namespace {

base::PerProcess<StreamWaits> stream_waits;

}  // namespace

class StreamWaits::ActiveWait final : public StreamWait {
 public:
  ActiveWait(StreamWaits& owner, WaitSignals::iterator entry) : owner_(owner), entry_(entry) {}
  ActiveWait(const ActiveWait&) = delete;
  ActiveWait& operator=(const ActiveWait&) = delete;

  ~ActiveWait() override {
    const base::Lock lock(owner_.mutex_);
    owner_.unblock(*entry_);
    owner_.spare_.splice(owner_.spare_.begin(), owner_.in_use_, entry_);
  }

  bool secure() noexcept override {
    const base::Lock lock(owner_.mutex_);
    entry_->expiry = base::Time::max();
    return entry_->blocking;
  }

 private:
  StreamWaits& owner_;
  WaitSignals::iterator entry_;
};

StreamWaits& StreamWaits::instance() { return stream_waits.get(); }

// Streams share a few hardware queues. With two streams blocked, the driver has been seen to queue
// a lane's copies behind one of them.
bool StreamWaits::may_block(const GpuContext& context, NativeStream stream) const {
  return std::none_of(in_use_.begin(), in_use_.end(), [&](const WaitSignal& entry) {
    return entry.blocking && entry.context == &context && entry.stream != stream;
  });
}

std::unique_ptr<StreamWait> StreamWaits::add(const GpuContext& context, NativeStream stream,
                                             base::Time expiry) {
  const GpuContext::Scope driver = context.enter();
  std::unique_ptr<ActiveWait> stream_wait;
  Signal signal;
  std::uint64_t value = 0;
  {
    const base::Lock lock(mutex_);
    if (!may_block(context, stream)) {
      return nullptr;
    }
    if (!watching_) {
      base::start_thread("yonder-holds", [this] { watch(); }).detach();
      watching_ = true;
    }
    auto entry = std::find_if(spare_.begin(), spare_.end(),
                              [&](const WaitSignal& spare) { return spare.context == &context; });
    if (entry == spare_.end()) {
      entry = spare_.insert(spare_.end(), WaitSignal{&context, driver->create_signal()});
    }
    stream_wait = std::make_unique<ActiveWait>(*this, entry);
    in_use_.splice(in_use_.end(), spare_, entry);
    entry->stream = stream;
    entry->expiry = expiry;
    entry->blocking = true;
    ++blocking_;
    signal = entry->signal;
    value = ++entry->value;
    if (expiry < next_expiry_) {
      changed_.notify_all();
    }
  }
  // The call blocks while the stream's queue is full, and other waits must be able to end
  // meanwhile.
  driver->await(stream, signal, value);
  return stream_wait;
}

void StreamWaits::unblock(WaitSignal& entry) {
  if (!std::exchange(entry.blocking, false)) {
    return;
  }
  if (!is_exiting()) {
    __atomic_store_n(entry.signal.on_host, entry.value, __ATOMIC_RELEASE);
  }
  if (--blocking_ == 0 && (!deferred_.empty() || awaiting_ > 0)) {
    changed_.notify_all();
  }
}

void StreamWaits::defer(std::function<void()> release) {
  const base::Lock lock(mutex_);
  if (blocking_ == 0) {
    release();
  } else {
    deferred_.push_back(std::move(release));
  }
}

void StreamWaits::await(const std::function<void()>& release) {
  const base::Lock lock(mutex_);
  ++awaiting_;
  while (blocking_ > 0) {
    changed_.wait(mutex_);
  }
  --awaiting_;
  release();
}

// This thread makes no driver call while a stream is blocked, so nothing can delay an expiry.
void StreamWaits::watch() {
  const base::Lock lock(mutex_);
  while (true) {
    const base::Time now = base::Clock::now();
    next_expiry_ = base::after(now, Duration::max());
    for (WaitSignal& entry : in_use_) {
      if (entry.expiry <= now) {
        unblock(entry);
      } else {
        next_expiry_ = std::min(next_expiry_, entry.expiry);
      }
    }
    if (blocking_ == 0) {
      for (const auto& release : std::exchange(deferred_, {})) {
        release();
      }
    }
    changed_.wait_until(mutex_, next_expiry_);
  }
}

}  // namespace yonder::memory::gpu

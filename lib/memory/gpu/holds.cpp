#include "memory/gpu/holds.hpp"

#include <algorithm>
#include <utility>

#include "base/signals.hpp"

namespace yonder::memory::gpu {
namespace {

PerProcess<Holds> holds;

}  // namespace

class Holds::StreamHold final : public Hold {
 public:
  StreamHold(Holds& owner, Entries::iterator entry) : owner_(owner), entry_(entry) {}
  StreamHold(const StreamHold&) = delete;
  StreamHold& operator=(const StreamHold&) = delete;

  ~StreamHold() override {
    const std::lock_guard lock(owner_.mutex_);
    owner_.lift(*entry_);
    owner_.spare_.splice(owner_.spare_.begin(), owner_.in_use_, entry_);
  }

  bool secure() noexcept override {
    const std::lock_guard lock(owner_.mutex_);
    entry_->expiry = base::Time::max();
    return entry_->holding;
  }

 private:
  Holds& owner_;
  Entries::iterator entry_;
};

Holds& Holds::instance() { return holds.get(); }

// Streams share a few hardware queues. With two of them held, the driver has been seen to put a
// lane's copies behind one.
bool Holds::may_hold(const Context& context, NativeStream stream) const {
  return std::none_of(in_use_.begin(), in_use_.end(), [&](const Entry& entry) {
    return entry.holding && entry.context == &context && entry.stream != stream;
  });
}

std::unique_ptr<Hold> Holds::place(const Context& context, NativeStream stream, base::Time expiry) {
  const Context::Scope driver = context.enter();
  std::unique_lock lock(mutex_);
  if (!may_hold(context, stream)) {
    return nullptr;
  }
  if (!watching_) {
    base::start_thread("yonder-holds", [this] { watch(); }).detach();
    watching_ = true;
  }
  auto entry = std::find_if(spare_.begin(), spare_.end(),
                            [&](const Entry& spare) { return spare.context == &context; });
  if (entry == spare_.end()) {
    entry = spare_.insert(spare_.end(), Entry{&context, driver->create_signal()});
  }
  auto hold = std::make_unique<StreamHold>(*this, entry);
  in_use_.splice(in_use_.end(), spare_, entry);
  entry->stream = stream;
  entry->expiry = expiry;
  entry->holding = true;
  ++holding_;
  const std::uint64_t value = ++entry->value;
  if (expiry < next_look_) {
    changed_.notify_all();
  }
  // The call blocks while the stream's queue is full, and another hold must be able to end.
  lock.unlock();
  driver->await(stream, entry->signal, value);
  return hold;
}

void Holds::lift(Entry& entry) {
  if (!std::exchange(entry.holding, false)) {
    return;
  }
  if (!is_exiting()) {
    __atomic_store_n(entry.signal.on_host, entry.value, __ATOMIC_RELEASE);
  }
  if (--holding_ == 0 && (!deferred_.empty() || awaiting_ > 0)) {
    changed_.notify_all();
  }
}

void Holds::defer(std::function<void()> release) {
  const std::lock_guard lock(mutex_);
  if (holding_ == 0) {
    release();
  } else {
    deferred_.push_back(std::move(release));
  }
}

void Holds::await(const std::function<void()>& release) {
  std::unique_lock lock(mutex_);
  ++awaiting_;
  changed_.wait(lock, [&] { return holding_ == 0; });
  --awaiting_;
  release();
}

// It makes no call to the driver while a stream is held, so nothing can keep it from an expiry.
void Holds::watch() {
  std::unique_lock lock(mutex_);
  while (true) {
    const base::Time now = base::Clock::now();
    next_look_ = base::after(now, Duration::max());
    for (Entry& entry : in_use_) {
      if (entry.expiry <= now) {
        lift(entry);
      } else {
        next_look_ = std::min(next_look_, entry.expiry);
      }
    }
    if (holding_ == 0) {
      for (const auto& release : std::exchange(deferred_, {})) {
        release();
      }
    }
    changed_.wait_until(lock, next_look_);
  }
}

}  // namespace yonder::memory::gpu

#include "memory/gpu/streams.hpp"

#include <exception>

#include "base/error.hpp"
#include "base/signals.hpp"

namespace yonder::memory::gpu {

class Streams::OwnStream final : public Stream {
 public:
  OwnStream(Streams& owner, Lane& lane)
      : owner_(owner), context_(owner.context_), lane_(lane), passed_(lane.last_ticket) {}

  ~OwnStream() override {
    drain();
    if (!failure_ && !origin_.inherited()) {
      const std::lock_guard lock(owner_.mutex_);
      owner_.idle_.push_back(&lane_);
    }
  }

  void copy(const Copy& copy) override {
    if (copy.size > 0) {
      unmarked_ = true;
      context_.enter()->copy(lane_.stream, copy);
    }
  }

  void copy_all(std::span<const Copy> copies, std::uint64_t total) override {
    if (total == 0 || copies.empty()) {
      return;
    }
    unmarked_ = true;
    const bool use_kernel = copies.size() > 1 && owner_.kernel_obstacle().empty();
    const Context::Scope driver = context_.enter();
    if (use_kernel) {
      owner_.list_copier_->run(lane_.stream, copies, total);
      return;
    }
    for (const Copy& copy : copies) {
      if (copy.size > 0) {
        driver->copy(lane_.stream, copy);
      }
    }
  }

  Ticket mark() override {
    if (unmarked_) {
      lane_.marks->place(lane_.last_ticket + 1);
      ++lane_.last_ticket;
      unmarked_ = false;
    }
    return lane_.last_ticket;
  }

  bool reached(Ticket ticket) override {
    if (ticket <= passed_) {
      return true;
    }
    if (failure_) {
      std::rethrow_exception(failure_);
    }
    if (!lane_.marks->passed(ticket)) {
      return false;
    }
    passed_ = ticket;
    return true;
  }

  void drain() noexcept override {
    if (!unmarked_ && passed_ == lane_.last_ticket) {
      return;
    }
    try {
      if (!context_.is_alive()) {
        base::fail(ErrorCode::device_failure,
                   "the GPU's context is gone: the device was reset, or the process is exiting");
      }
      context_.enter()->synchronize(lane_.stream);
      passed_ = lane_.last_ticket;
    } catch (const std::exception&) {
      failure_ = std::current_exception();
    }
  }

 private:
  Streams& owner_;
  const Context& context_;
  Lane& lane_;
  base::Origin origin_;
  Ticket passed_;
  bool unmarked_ = false;
  std::exception_ptr failure_;
};

void Streams::add_lane() {
  idle_.reserve(lanes_.size() + 1);  // So that giving a lane back cannot throw.
  auto lane = std::make_unique<Lane>();
  lane->stream = context_.enter()->create_stream();
  lane->marks = make_marks(context_, lane->stream);
  idle_.push_back(lanes_.emplace_back(std::move(lane)).get());
}

void Streams::warm_up(unsigned count) {
  kernel_obstacle();
  const std::lock_guard lock(mutex_);
  while (lanes_.size() < count) {
    add_lane();
  }
}

std::unique_ptr<Stream> Streams::open() {
  const std::lock_guard lock(mutex_);
  if (idle_.empty()) {
    add_lane();
  }
  auto stream = std::make_unique<OwnStream>(*this, *idle_.back());
  idle_.pop_back();
  return stream;
}

const std::string& Streams::kernel_obstacle() {
  if (pins_.are_relocated()) {
    static const std::string& relocated =
        *new std::string("this GPU sees pinned host memory at addresses of its own");
    return relocated;
  }
  std::call_once(kernel_loaded_, [this] {
    try {
      const base::SignalGuard guard;  // The compilers in the runtimes hook signals.
      list_copier_ = std::make_unique<ListCopier>(*context_.enter());
    } catch (const Error& failure) {
      load_failure_ = failure.what();
    }
  });
  return load_failure_;
}

}  // namespace yonder::memory::gpu

#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "path/link.hpp"
#include "wire/steps.hpp"

namespace yonder::path {

/// What both halves of a step hold, and how they get it without blocking. A function that returns
/// false has arranged for the lane to advance, and is then to be called again.
class Work {
 public:
  Work(Link& own_link, Side side);
  Work(const Work&) = delete;
  Work& operator=(const Work&) = delete;

  /// Gets a pass of the driver's gate, which lasts until leave_device().
  bool enter_device(const memory::Device* device);
  /// Does can_copy() and then enter_device().
  bool enter_to_copy(memory::Device* device, std::size_t pieces) {
    return can_copy(device, pieces) && enter_device(device);
  }
  void leave_device() { pass_.reset(); }
  /// Sets `slot` and `payload`. If the provider refuses a slot on the GPU, it takes host memory.
  bool acquire_slot(SlotNeeds needs);
  bool can_copy(memory::Device* device, std::size_t pieces);
  /// Sets `mapping`. Its failure is ErrorCode::fallback_refused.
  bool map(memory::Allocator& allocator, wire::SlotShare share, std::uint64_t size, bool of_slot);
  /// Runs `work` on the executor. What it throws becomes `failure`, unless `then` takes it.
  void offload(const void* strand, std::function<void()> work,
               base::Task::Continuation then = nullptr);

  [[nodiscard]] Copier& copier() const { return link.copiers[static_cast<std::size_t>(side_)]; }
  [[nodiscard]] bool uses_gpu_slot() const { return payload != nullptr && payload->range().device; }
  [[nodiscard]] bool is_offloaded() const { return offloaded_; }
  [[nodiscard]] const StagingPool::Claim& claim() const { return claim_; }

  /// Returns whether no copy is running any more. A copy's error becomes `failure`.
  bool poll_copy() noexcept;
  /// Gives back all that it holds. Neither a copy nor work on the executor may be running.
  void let_go() noexcept;

  Link& link;
  /// Paths number their stages from 0.
  int stage = 0;
  Slot* slot = nullptr;
  StagingMemory* payload = nullptr;
  std::shared_ptr<const std::byte> mapping;
  PendingCopy copying;
  control::ControlPage::CopyGuard copy_guard;
  std::optional<Error> failure;
  /// No message or completion will announce that it can go on.
  bool must_poll = false;

 protected:
  ~Work() = default;

 private:
  const Side side_;
  StagingPool::Claim claim_;
  std::optional<base::Gate::Pass> pass_;
  bool offloaded_ = false;
};

}  // namespace yonder::path

#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "memory/gpu/context.hpp"

namespace yonder::memory::gpu {

/// Tracks the application's streams that are blocked on transfers, in the whole process.
///
/// Freeing, unmapping and unpinning wait for every stream, and stop all other calls to the driver
/// meanwhile. A blocked stream would then wait for a copy that can never be issued, so those calls
/// go through defer() or await().
class StreamWaits {
 public:
  static StreamWaits& instance();

  /// Blocks `stream`. Returns null instead if another stream of that context is blocked.
  std::unique_ptr<StreamWait> add(const GpuContext& context, NativeStream stream,
                                  base::Time expiry);
  /// Runs `release` now if no stream is blocked, and otherwise on another thread once none is.
  void defer(std::function<void()> release);
  /// Waits until no stream is blocked, and runs `release`.
  void await(const std::function<void()>& release);

 private:
  class ActiveWait;

  struct WaitSignal {
    const GpuContext* context;
    Signal signal;
    NativeStream stream = nullptr;
    std::uint64_t value = 0;  ///< The stream continues once the signal has this value.
    base::Time expiry{};
    bool blocking = false;
  };
  using WaitSignals = std::list<WaitSignal>;

  [[nodiscard]] bool may_block(const GpuContext& context, NativeStream stream) const;
  void unblock(WaitSignal& entry);
  [[noreturn]] void watch();

  std::mutex mutex_;
  std::condition_variable changed_;
  WaitSignals in_use_;
  WaitSignals spare_;
  std::size_t blocking_ = 0;
  std::size_t awaiting_ = 0;
  std::vector<std::function<void()>> deferred_;
  base::Time next_expiry_ = base::Time::max();
  bool watching_ = false;
};

}  // namespace yonder::memory::gpu

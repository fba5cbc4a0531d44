#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "memory/gpu/context.hpp"

namespace yonder::memory::gpu {

/// The application's streams that wait for transfers, in the whole process.
///
/// Freeing, unmapping and unpinning wait for every stream, and stop all other calls to the driver
/// meanwhile. A held stream would then wait for a copy that can never be issued.
class Holds {
 public:
  static Holds& instance();

  /// Null if another stream of that context is held.
  std::unique_ptr<Hold> place(const Context& context, NativeStream stream, base::Time expiry);
  /// Runs `release` now if no stream is held, and else on another thread once none is.
  void defer(std::function<void()> release);
  /// Waits until no stream is held, and runs `release`.
  void await(const std::function<void()>& release);

 private:
  class StreamHold;

  struct Entry {
    const Context* context;
    Signal signal;
    NativeStream stream = nullptr;
    std::uint64_t value = 0;  ///< Of the signal, at which the stream goes on.
    base::Time expiry{};
    bool holding = false;
  };
  using Entries = std::list<Entry>;

  [[nodiscard]] bool may_hold(const Context& context, NativeStream stream) const;
  void lift(Entry& entry);
  [[noreturn]] void watch();

  std::mutex mutex_;
  std::condition_variable changed_;
  Entries in_use_;
  Entries spare_;
  std::size_t holding_ = 0;
  std::size_t awaiting_ = 0;
  std::vector<std::function<void()>> deferred_;
  base::Time next_look_ = base::Time::max();
  bool watching_ = false;
};

}  // namespace yonder::memory::gpu

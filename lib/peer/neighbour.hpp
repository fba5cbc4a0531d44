#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "base/clock.hpp"
#include "base/fd.hpp"
#include "base/reason.hpp"

namespace yonder::peer {

/// Where a process shows its Beacon.
struct BeaconAddress {
  std::uint32_t pid = 0;
  std::uint32_t fd = 0;
  std::uint64_t pointer = 0;
};

/// The same for all processes under one running kernel.
const std::string& host_identity();

/// What one end tells the other even when the connection is gone, or the other is frozen.
struct Signals {
  std::atomic<std::uint32_t> cut_off;
  std::atomic<std::uint32_t> copies;  ///< From the other end's memory, under way.
};

/// A shared page, named after one end of one connection. Only that end's process can show it, so it
/// proves the process id that the local path will trust. It also carries that end's Signals.
class Beacon {
 public:
  struct EndCopy {
    void operator()(Signals* signals) const { --signals->copies; }
  };
  using Copying = std::unique_ptr<Signals, EndCopy>;

  explicit Beacon(const std::string& name);

  [[nodiscard]] BeaconAddress address() const;
  /// Once the peer has mapped it.
  void close_descriptor() { fd_.reset(); }
  void signal_cut_off() { signals_->cut_off = 1; }
  /// Call it before looking whether the peer has cut this side off.
  [[nodiscard]] Copying signal_copy() {
    ++signals_->copies;
    return Copying(signals_.get());
  }

 private:
  base::Fd fd_;
  std::shared_ptr<Signals> signals_;
};

/// A peer process that is proven to run on this host, as this user.
class Neighbour {
 public:
  /// Throws, with the reason, unless that process shows the beacon `name`.
  Neighbour(const BeaconAddress& address, const std::string& name);

  [[nodiscard]] bool is_this_process() const;
  /// If this is false after a copy, the peer's memory was still valid during it.
  [[nodiscard]] bool has_cut_us_off() const {
#ifndef __SANITIZE_THREAD__  // It cannot follow fences.
    std::atomic_thread_fence(std::memory_order_acquire);
#endif
    return signals_->cut_off != 0;
  }
  /// Once it is cut off: waits until it has stopped copying from this process, or the deadline.
  void await_copies(base::Time deadline) const;
  /// Why read() is forbidden. Null if it works.
  [[nodiscard]] const base::Reason& read_obstacle() const { return read_obstacle_; }
  /// Copies from the peer's host memory. Returns 0 or an errno.
  [[nodiscard]] int read(std::span<const iovec> to, std::span<const iovec> from,
                         std::uint64_t total) const;

 private:
  pid_t pid_;
  std::shared_ptr<Signals> signals_;
  base::Reason read_obstacle_;
};

}  // namespace yonder::peer

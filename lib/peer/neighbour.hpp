#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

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

/// A shared page, named after one end of one connection. Only that end's process can show it, so it
/// proves the process id that the local path will trust. It also carries the one signal that must
/// reach a frozen peer: that it has been cut off.
class Beacon {
 public:
  explicit Beacon(const std::string& name);

  [[nodiscard]] BeaconAddress address() const;
  /// Once the peer has mapped it.
  void close_descriptor() { fd_.reset(); }
  void signal_cut_off() { word_->store(1); }

 private:
  base::Fd fd_;
  std::shared_ptr<std::atomic<std::uint32_t>> word_;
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
    return word_->load() != 0;
  }
  /// Why read() is forbidden. Null if it works.
  [[nodiscard]] const base::Reason& read_obstacle() const { return read_obstacle_; }
  /// Copies from the peer's host memory. Returns 0 or an errno.
  [[nodiscard]] int read(std::span<const iovec> to, std::span<const iovec> from,
                         std::uint64_t total) const;

 private:
  pid_t pid_;
  std::shared_ptr<std::atomic<std::uint32_t>> word_;
  base::Reason read_obstacle_;
};

}  // namespace yonder::peer

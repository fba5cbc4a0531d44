#pragma once

#include <rdma/fi_eq.h>

#include <atomic>
#include <chrono>
#include <mutex>

#include "object.hpp"

namespace strict {

class FileDescriptor : Pinned {
 public:
  /// Takes the result of the system call that made the descriptor, and throws if it failed.
  explicit FileDescriptor(int number);
  ~FileDescriptor();

  [[nodiscard]] int get() const { return number_; }

 private:
  int number_;
};

/// The wait object of a queue: one descriptor, readable on wake() or when a watched one is.
class WaitObject : Pinned {
 public:
  /// Fails for a `kind` other than none, unspecified or, if `offers_fd`, a descriptor.
  WaitObject(fi_wait_obj kind, bool offers_fd);
  ~WaitObject();

  /// Wakes every queue of the process. It needs no fabric's lock.
  static void wake_all();

  void watch(int descriptor);
  void watch(fid* tcp_queue);
  void wake();
  void reset();

  /// FI_GETWAIT and FI_GETWAITOBJ.
  int control(int command, void* argument) const;

  /// Repeats `read` while it returns -FI_EAGAIN, sleeping without the lock when `may_sleep`.
  template <class Read, class MaySleep>
  ssize_t block(std::mutex& lock, int timeout_ms, const Read& read, const MaySleep& may_sleep) {
    using Clock = std::chrono::steady_clock;
    if (kind_ == FI_WAIT_NONE) {
      return -FI_ENOSYS;
    }
    const auto deadline = Clock::now() + std::chrono::milliseconds(timeout_ms);
    for (;;) {
      std::unique_lock held(lock);
      const ssize_t result = read();
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
      if (result != -FI_EAGAIN || (timeout_ms >= 0 && left.count() <= 0) ||
          std::exchange(interrupted_, false)) {
        return result;
      }
      if (may_sleep()) {
        held.unlock();
        sleep(timeout_ms < 0 ? -1 : static_cast<int>(left.count()));
      }
    }
  }

  /// Makes block() return.
  void interrupt();

 private:
  void sleep(int timeout_ms) const;

  fi_wait_obj kind_;
  bool offers_fd_;
  FileDescriptor set_;
  FileDescriptor signal_;
  bool awake_ = false;
  std::atomic<bool> woken_with_all_ = false;
  bool interrupted_ = false;
};

}  // namespace strict

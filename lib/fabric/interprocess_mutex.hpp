#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "base/clock.hpp"
#include "base/random.hpp"

namespace yonder::fabric {

/// Lets one of two processes on a host into the provider at a time.
///
/// shm takes spin locks in the peer's segment. If the peer is stopped or killed while it holds one,
/// a call into the provider never returns. A wait for this mutex, in contrast, can be given up.
class InterprocessMutex {
 public:
  /// Tries briefly to lock the mutex, and converts to true if it did.
  class TryLock {
   public:
    /// A null mutex, or one that this process holds already, counts as locked.
    explicit TryLock(InterprocessMutex* provider_mutex);
    TryLock(const TryLock&) = delete;
    TryLock& operator=(const TryLock&) = delete;
    ~TryLock();

    explicit operator bool() const { return granted_; }

   private:
    InterprocessMutex* held_ = nullptr;
    bool granted_ = true;
  };

  /// Both processes give the same secret, and the first of them sets `create`. The thread that has
  /// just enabled the endpoint calls this, which throws if /dev/shm had no room for either.
  InterprocessMutex(const base::Secret& secret, bool create);
  InterprocessMutex(const InterprocessMutex&) = delete;
  InterprocessMutex& operator=(const InterprocessMutex&) = delete;
  ~InterprocessMutex();

  /// Makes every later TryLock fail, and waits up to `timeout` for the present holder to unlock.
  void close(Duration timeout);

 private:
  std::string name_;
  std::atomic<std::uint32_t>* state_ = nullptr;
  bool held_here_ = false;
};

}  // namespace yonder::fabric

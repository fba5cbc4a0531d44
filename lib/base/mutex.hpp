#pragma once

#include <condition_variable>
#include <mutex>
#include <shared_mutex>

#include "base/clock.hpp"

// Locks that clang's -Wthread-safety can check. docs/architecture.md gives their order.
#ifdef __clang__
#define YONDER_LOCKING(attribute) __attribute__((attribute))
#else
#define YONDER_LOCKING(attribute)
#endif
#define GUARDED_BY(mutex) YONDER_LOCKING(guarded_by(mutex))
#define REQUIRES(mutex) YONDER_LOCKING(requires_capability(mutex))
#define EXCLUDES(...) YONDER_LOCKING(locks_excluded(__VA_ARGS__))
/// For the few functions, such as fork handlers, that lock in one call and unlock in another.
#define UNCHECKED_LOCKING YONDER_LOCKING(no_thread_safety_analysis)

namespace yonder::base {

class YONDER_LOCKING(capability("mutex")) Mutex {
 public:
  void lock() YONDER_LOCKING(acquire_capability()) { mutex_.lock(); }
  void unlock() YONDER_LOCKING(release_capability()) { mutex_.unlock(); }
  bool try_lock() YONDER_LOCKING(try_acquire_capability(true)) { return mutex_.try_lock(); }

 private:
  friend class CondVar;
  std::mutex mutex_;
};

class YONDER_LOCKING(capability("mutex")) SharedMutex {
 public:
  void lock() YONDER_LOCKING(acquire_capability()) { mutex_.lock(); }
  void unlock() YONDER_LOCKING(release_capability()) { mutex_.unlock(); }
  void lock_shared() YONDER_LOCKING(acquire_shared_capability()) { mutex_.lock_shared(); }
  void unlock_shared() YONDER_LOCKING(release_shared_capability()) { mutex_.unlock_shared(); }

 private:
  std::shared_mutex mutex_;
};

/// Holds a Mutex or a SharedMutex exclusively.
template <typename AnyMutex>
class YONDER_LOCKING(scoped_lockable) Lock {
 public:
  explicit Lock(AnyMutex& mutex) YONDER_LOCKING(acquire_capability(mutex)) : mutex_(mutex) {
    mutex.lock();
  }
  /// Takes over a mutex after a successful try_lock().
  Lock(AnyMutex& mutex, std::adopt_lock_t /*tag*/) REQUIRES(mutex) : mutex_(mutex) {}
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() YONDER_LOCKING(release_capability()) { mutex_.unlock(); }

 private:
  AnyMutex& mutex_;
};

class YONDER_LOCKING(scoped_lockable) SharedLock {
 public:
  explicit SharedLock(SharedMutex& mutex) YONDER_LOCKING(acquire_shared_capability(mutex))
      : mutex_(mutex) {
    mutex.lock_shared();
  }
  SharedLock(const SharedLock&) = delete;
  SharedLock& operator=(const SharedLock&) = delete;
  ~SharedLock() YONDER_LOCKING(release_capability()) { mutex_.unlock_shared(); }

 private:
  SharedMutex& mutex_;
};

/// A wait may end early, so callers loop on their condition.
class CondVar {
 public:
  void wait(Mutex& mutex) REQUIRES(mutex) {
    std::unique_lock lock(mutex.mutex_, std::adopt_lock);
    changed_.wait(lock);
    lock.release();
  }
  /// Returns false once the deadline has passed.
  bool wait_until(Mutex& mutex, Time deadline) REQUIRES(mutex) {
    std::unique_lock lock(mutex.mutex_, std::adopt_lock);
    const std::cv_status status = changed_.wait_until(lock, deadline);
    lock.release();
    return status == std::cv_status::no_timeout;
  }
  void notify_one() { changed_.notify_one(); }
  void notify_all() { changed_.notify_all(); }

 private:
  std::condition_variable changed_;
};

}  // namespace yonder::base

// The glue between libfabric's tables of C functions and this provider's classes.
#pragma once

#include <rdma/fabric.h>

#include <memory>
#include <mutex>
#include <new>
#include <thread>
#include <type_traits>
#include <utility>

#include "failure.hpp"

namespace strict {

/// One lock covers a fabric and everything opened from it.
using SharedLock = std::shared_ptr<std::mutex>;

/// Base of a class whose objects, once created, cannot be copied or moved.
class Pinned {
 public:
  Pinned(const Pinned&) = delete;
  Pinned(Pinned&&) = delete;
  Pinned& operator=(const Pinned&) = delete;
  Pinned& operator=(Pinned&&) = delete;

 protected:
  Pinned() = default;
  ~Pinned() = default;
};

/// Base of each `Owner` that the program sees as a `Fid`, and frees with fi_close.
template <class Owner, class Fid>
class Object : Pinned {
 public:
  /// `pointer` is what fid() returned, or its first member.
  static Owner& from(void* pointer) {
    return static_cast<Owner&>(*static_cast<Handle*>(pointer)->object);
  }

  Fid* fid() { return &handle_.fid; }
  [[nodiscard]] const SharedLock& lock() const { return lock_; }
  [[nodiscard]] bool is_in_use() const { return users_ != 0; }

  /// Throws if fi_close must fail. An owner with further rules hides this.
  void check_close() const {
    if (is_in_use()) {
      throw Failure(-FI_EBUSY);
    }
  }

 protected:
  Object(SharedLock shared_lock, std::size_t fid_class, void* context, fi_ops& ops)
      : lock_(std::move(shared_lock)) {
    handle_.fid.fid = {.fclass = fid_class, .context = context, .ops = &ops};
  }

 private:
  template <class>
  friend class Use;

  struct Handle {
    Fid fid;
    Object* object;
  };

  Handle handle_{{}, this};
  SharedLock lock_;
  int users_ = 0;
};

/// A reference that makes fi_close on its target return -FI_EBUSY.
template <class Owner>
class Use : Pinned {
 public:
  Use() = default;
  explicit Use(Owner& owner) { bind(owner); }
  ~Use() {
    if (owner_ != nullptr) {
      --owner_->users_;
    }
  }

  void bind(Owner& owner) {
    if (owner_ != nullptr) {
      throw Failure(-FI_EINVAL);
    }
    owner_ = &owner;
    ++owner.users_;
  }

  [[nodiscard]] Owner* get() const { return owner_; }
  Owner* operator->() const { return owner_; }
  Owner& operator*() const { return *owner_; }
  explicit operator bool() const { return owner_ != nullptr; }

 private:
  Owner* owner_ = nullptr;
};

/// Keeps exceptions from reaching C.
template <class Result, class Call>
Result guarded(const Call& call) noexcept {
  try {
    return static_cast<Result>(call());
  } catch (const Failure& failure) {
    return failure.code();
  } catch (const std::bad_alloc&) {
    return -FI_ENOMEM;
  } catch (const std::exception&) {
    return -FI_EOTHER;
  }
}

template <class Owner, class Signature>
Owner* owner_of(Signature Owner::*);

/// The table entry for a method that takes the lock itself, because it sleeps.
template <auto Method, class Result, class Fid, class... Arguments>
Result unlocked(Fid* handle, Arguments... arguments) {
  auto& owner = std::remove_pointer_t<decltype(owner_of(Method))>::from(handle);
  return guarded<Result>([&] { return (owner.*Method)(arguments...); });
}

/// The table entry that calls `Method` under the lock. The other parameters are deduced.
template <auto Method, class Result, class Fid, class... Arguments>
Result locked(Fid* handle, Arguments... arguments) {
  auto& owner = std::remove_pointer_t<decltype(owner_of(Method))>::from(handle);
  const std::scoped_lock held(*owner.lock());
  return guarded<Result>([&] { return (owner.*Method)(arguments...); });
}

template <class Result, class... Arguments>
Result unsupported(Arguments... /*ignored*/) {
  return -FI_ENOSYS;
}

template <class Owner>
int close_object(fid* handle) {
  Owner& owner = Owner::from(handle);
  const SharedLock lock = owner.lock();  // A copy, as the owner may hold the last one.
  const std::scoped_lock held(*lock);
  return guarded<int>([&] {
    owner.check_close();
    const std::unique_ptr<Owner> closing(&owner);
    return 0;
  });
}

/// Imitates a slow call. Call it without the lock, as a driver would leave other objects usable.
inline void delay(std::size_t milliseconds) {
  std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
}

/// The operations that every fid has, for an owner that has only fi_close so far.
template <class Owner>
fi_ops basic_ops() {
  fi_ops ops{};
  ops.size = sizeof ops;
  ops.close = close_object<Owner>;
  ops.bind = unsupported;
  ops.control = unsupported;
  ops.ops_open = unsupported;
  ops.tostr = unsupported;
  ops.ops_set = unsupported;
  return ops;
}

/// Creates an `Owner` and gives it to the program.
template <class Owner, class Fid, class... Arguments>
int hand_over(Fid** result, Arguments&&... arguments) {
  *result = std::make_unique<Owner>(std::forward<Arguments>(arguments)...).release()->fid();
  return 0;
}

}  // namespace strict

#pragma once

#include <functional>
#include <type_traits>
#include <utility>

#include "yonder/transfer.hpp"

namespace yonder {

class Peer;
class RemoteRegion;

/// The pending result of a call whose name ends in `_async`, such as Context::connect_async.
///
/// The operation ends exactly once, within ContextOptions::timeout, and every failure is reported
/// through its Future. Wait for it, cancel it or give it a callback as you would a Transfer. Unlike
/// a transfer, the operation runs on when its handle is destroyed.
template <typename Value>
class Future : public Transfer {
 public:
  Future() noexcept = default;
  Future(Future&&) noexcept = default;
  /// Lets this handle's operation run on, and takes over that of `other`.
  Future& operator=(Future&& other) noexcept {
    if (this != &other) {
      detach();
      value_ = std::move(other.value_);
      Transfer::operator=(std::move(other));
    }
    return *this;
  }
  /// Lets the operation run on, and does not wait for it.
  ~Future() { detach(); }

  /// Waits until the operation has ended, and returns its result or throws its error.
  [[nodiscard]] Value get() const {
    wait();
    return value_();
  }

  /// Returns the Peer or the RemoteRegion without waiting for it to be ready. You may start
  /// transfers and other operations on that object at once. They begin when the connection or
  /// region is ready, and fail with this Future's error if it fails. Calls that need the other
  /// side's answer, such as RemoteRegion::descriptor, wait for that answer.
  [[nodiscard]] Value early() const
      requires(std::is_same_v<Value, Peer> || std::is_same_v<Value, RemoteRegion>) {
    (void)error();  // An empty handle throws.
    return value_();
  }

 private:
  friend struct Internal;
  std::function<Value()> value_;
};

}  // namespace yonder

#pragma once

#include <functional>
#include <type_traits>
#include <utility>

#include "yonder/transfer.hpp"

namespace yonder {

class Peer;
class RemoteRegion;

/// A connect, open, list or atomic under way. It ends exactly once, by ContextOptions::timeout, and
/// every failure is reported through it. It is waited for, cancelled and given a callback as a
/// Transfer is. Unlike a Transfer, it runs on when this handle is destroyed.
template <typename Value>
class Future : public Transfer {
 public:
  Future() noexcept = default;
  Future(Future&&) noexcept = default;
  Future& operator=(Future&& other) noexcept {
    if (this != &other) {
      detach();
      value_ = std::move(other.value_);
      Transfer::operator=(std::move(other));
    }
    return *this;
  }
  ~Future() { detach(); }

  /// Waits for the end, and returns the result or throws.
  [[nodiscard]] Value get() const {
    wait();
    return value_();
  }

  /// Returns the Peer or the RemoteRegion without waiting. Transfers and other operations may be
  /// started on it at once. They begin when it is ready, and fail with its error if it fails. Calls
  /// that need the other side's answer, such as RemoteRegion::descriptor, wait for it.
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

#pragma once

#include <memory>
#include <utility>

#include "base/error.hpp"
#include "engine/operation.hpp"
#include "yonder/future.hpp"

namespace yonder {

/// Gives the library access to the state of public handles. They hold it as a void pointer, so that
/// no internal name is in the ABI.
struct Internal {
  template <typename Handle>
  static Handle make(std::shared_ptr<void> state) {  // NOLINT(performance-*): it is moved
    Handle handle;
    handle.state_ = std::move(state);
    return handle;
  }

  /// `value` returns the result.
  template <typename Value, typename Make>
  static Future<Value> make_future(std::shared_ptr<engine::Operation> operation, Make value) {
    auto future = make<Future<Value>>(std::move(operation));
    future.value_ = std::move(value);
    return future;
  }

  /// Returns null for an empty handle.
  template <typename State, typename Handle>
  static State* peek(const Handle& handle) noexcept {
    return static_cast<State*>(handle.state_.get());
  }

  template <typename State, typename Handle>
  static State& get(const Handle& handle) {
    if (!handle.state_) {
      base::fail(ErrorCode::invalid_argument,
                 "the handle is empty: it was moved from or never set");
    }
    return *peek<State>(handle);
  }

  template <typename State, typename Handle>
  static std::shared_ptr<State> share(const Handle& handle) {
    return {handle.state_, &get<State>(handle)};
  }
};

inline Transfer transfer_of(std::shared_ptr<engine::Operation> operation) {
  return Internal::make<Transfer>(std::move(operation));
}

}  // namespace yonder

#pragma once

#include <memory>
#include <utility>

#include "base/error.hpp"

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

}  // namespace yonder

#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <yonder/yonder.hpp>

#include "gil.hpp"

// yonder._core is private. The package around it keeps memory alive and checks its arguments.
namespace yonder::python {

namespace py = pybind11;

using WithoutGil = py::call_guard<ReleasedGil>;
using AddressAndSize = std::pair<std::uintptr_t, std::uint64_t>;

inline Span span_of(AddressAndSize extent) {
  return {reinterpret_cast<void*>(extent.first), extent.second};
}

inline Duration duration_of(double seconds) {
  constexpr double century = 3e9;
  return std::chrono::duration_cast<Duration>(
      std::chrono::duration<double>(seconds > 0 ? std::min(seconds, century) : 0));
}

inline std::optional<Duration> duration_of(std::optional<double> seconds) {
  return seconds ? std::optional(duration_of(*seconds)) : std::nullopt;
}

inline double seconds_of(Duration time) { return std::chrono::duration<double>(time).count(); }

template <typename Handle>
bool may_wait_to_end(const Handle& handle) {
  if constexpr (std::is_same_v<Handle, Transfer>) {
    return handle.status() == Status::pending;
  } else {
    return true;
  }
}

/// Destroying a handle can wait for a thread that needs the GIL, so the GIL is released first.
template <typename Handle>
std::shared_ptr<Handle> hold(Handle handle) {
  return {new Handle(std::move(handle)), [](Handle* held) {
            if (may_wait_to_end(*held) && PyGILState_Check() != 0) {
              const ReleasedGil released;
              delete held;
            } else {
              delete held;
            }
          }};
}

template <typename Handle>
std::vector<std::shared_ptr<Handle>> hold_all(std::vector<Handle> handles) {
  std::vector<std::shared_ptr<Handle>> held;
  held.reserve(handles.size());
  for (Handle& handle : handles) {
    held.push_back(hold(std::move(handle)));
  }
  return held;
}

/// Ends its handle on request. Dropping a reference would not do, since free-threaded Python leaves
/// the destructor to the thread that made the object. Call it only with the GIL, so that no thread
/// holds the mutex when Python forks.
template <typename Handle>
class Closable {
 public:
  explicit Closable(Handle handle) : held_(hold(std::move(handle))) {}

  /// Null once closed. A call that is under way keeps the handle until it returns.
  [[nodiscard]] std::shared_ptr<Handle> get() const {
    const std::lock_guard lock(mutex_);
    return held_;
  }

  void close() {
    std::shared_ptr<Handle> last;
    const std::lock_guard lock(mutex_);
    last.swap(held_);
  }

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<Handle> held_;
};

/// A Future of any kind. `value` may be called once it has succeeded, or early where Future::early
/// allows that.
struct AnyFuture {
  std::shared_ptr<Transfer> operation;
  std::function<py::object()> value;
};

/// `convert` turns the future into something that pybind11 can return.
template <typename Value, typename Convert>
AnyFuture erase(Future<Value> future, Convert convert) {
  const auto held = hold(std::move(future));
  return {held, [held, convert] { return py::cast(convert(*held)); }};
}

/// A Python function that any thread may call and drop.
class PythonCallback {
 public:
  explicit PythonCallback(py::function function)
      : function_(new py::function(std::move(function)), [](py::function* held) {
          PyObject* const object = held->release().ptr();
          delete held;
          with_gil([object] {
            call_or_park([object] {
              Py_DECREF(object);
              return true;
            });
          });
        }) {}

  /// `arguments` is a function that returns the call's arguments as a tuple.
  template <typename Arguments>
  void operator()(const Arguments& arguments) const {
    with_gil([&] {
      if (!call_python(*function_, arguments())) {
        call_or_park([this] {
          PyErr_WriteUnraisable(function_->ptr());
          return true;
        });
      }
    });
  }

 private:
  std::shared_ptr<py::function> function_;
};

py::object exception_of(const Error& error);

void bind_array(py::module_& core);
void bind_batches(py::module_& core);
void bind_context(py::module_& core);
void bind_dlpack(py::module_& core);
void bind_memory(py::module_& core);
void bind_transfers(py::module_& core);

}  // namespace yonder::python

#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <chrono>
#include <future>
#include <memory>
#include <thread>
#include <yonder/yonder.hpp>

// yonder._core is private. The package around it keeps memory alive and checks its arguments.
namespace yonder::python {

namespace py = pybind11;

using WithoutGil = py::call_guard<py::gil_scoped_release>;
/// An address and a size.
using AddressAndSize = std::pair<std::uintptr_t, std::uint64_t>;

constexpr auto signal_interval = std::chrono::milliseconds(50);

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

/// Destroying a handle can wait for a thread that needs the GIL, so the GIL is released first.
template <typename Handle>
std::shared_ptr<Handle> hold(Handle handle) {
  return {new Handle(std::move(handle)), [](Handle* held) {
            if (PyGILState_Check() != 0) {
              const py::gil_scoped_release released;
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

/// Runs a blocking call on another thread, so that Ctrl-C can interrupt the wait. The call then
/// outlives its caller, so it must own everything that it uses.
template <typename Call>
auto interruptibly(Call call) {
  std::packaged_task<decltype(call())()> task([call = std::optional(std::move(call))]() mutable {
    // The call's captures are released before the caller continues.
    const Call own = std::move(*call);
    call.reset();  // Its const captures were copied, not moved.
    return own();
  });
  auto result = task.get_future();
  std::thread(std::move(task)).detach();
  while (true) {
    if (const py::gil_scoped_release released;
        result.wait_for(signal_interval) == std::future_status::ready) {
      return result.get();
    }
    if (PyErr_CheckSignals() != 0) {
      throw py::error_already_set();
    }
  }
}

/// A Python function that any thread may call and drop.
class PythonCallback {
 public:
  explicit PythonCallback(py::function function)
      : function_(new py::function(std::move(function)), [](py::function* held) {
          const py::gil_scoped_acquire gil;
          delete held;
        }) {}

  /// `arguments` is a function that returns the call's arguments as a tuple.
  template <typename Arguments>
  void operator()(const Arguments& arguments) const {
    const py::gil_scoped_acquire gil;
    try {
      (*function_)(*arguments());
    } catch (py::error_already_set& failure) {
      failure.discard_as_unraisable(*function_);
    }
  }

 private:
  std::shared_ptr<py::function> function_;
};

py::object exception_of(const Error& error);

void bind_arrays(py::module_& core);
void bind_context(py::module_& core);
void bind_transfers(py::module_& core);

}  // namespace yonder::python

#pragma once

#include <pybind11/pybind11.h>
#include <unistd.h>

// Once the interpreter is finalising, a thread that asks for the GIL is ended with pthread_exit.
// Unwinding it through C++ would abort the process, so such a thread sleeps until the exit instead.
namespace yonder::python {

/// Returns the result of a call to Python's C interface that may have to take the GIL.
template <typename Call>
[[gnu::noinline]] auto call_or_park(const Call& call) {
  // A catch clause would terminate if the thread is already handling an exception.
  struct Parking {
    ~Parking() {
      while (is_exiting) {
        pause();
      }
    }
    volatile bool is_exiting = true;
  } parking;
  const auto result = call();
  parking.is_exiting = false;
  return result;
}

class ReleasedGil {
 public:
  ReleasedGil() = default;
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil() {
    call_or_park([this] {
      PyEval_RestoreThread(state_);
      return true;
    });
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

/// Runs `use` with the GIL, on any thread, unless the interpreter is finalising.
template <typename Use>
void with_gil(const Use& use) {
  if (Py_IsInitialized() == 0) {
    return;
  }
  const struct Held {
    ~Held() {
      call_or_park([this] {
        PyGILState_Release(state);
        return true;
      });
    }
    PyGILState_STATE state;
  } held{call_or_park(PyGILState_Ensure)};
  use();
}

/// Calls a Python function. The result is null if it has raised.
inline pybind11::object call_python(pybind11::handle function, const pybind11::tuple& arguments) {
  return pybind11::reinterpret_steal<pybind11::object>(
      call_or_park([&] { return PyObject_CallObject(function.ptr(), arguments.ptr()); }));
}

}  // namespace yonder::python

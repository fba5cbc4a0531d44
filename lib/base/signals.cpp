#include "base/signals.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <array>
#include <string_view>

#include "base/mutex.hpp"
#include "base/process.hpp"

namespace yonder::base {
namespace {

constexpr std::array hooked{SIGINT, SIGTERM, SIGSEGV, SIGBUS, SIGILL, SIGABRT};

/// The application's handlers, which all guards share.
struct SavedHandlers {
  Mutex mutex;
  unsigned guards GUARDED_BY(mutex) = 0;
  std::array<struct sigaction, hooked.size()> actions GUARDED_BY(mutex){};
};

PerProcess<SavedHandlers> saved_handlers;

/// Only these libraries' handlers are undone, because another of the application's threads may have
/// installed a handler of its own while the guard lived.
bool is_from_fabric_library(const struct sigaction& action) {
  Dl_info place{};
  if (dladdr(reinterpret_cast<void*>(action.sa_handler), &place) == 0) {
    return false;
  }
  const std::string_view path = place.dli_fname;
  const std::string_view file = path.substr(path.rfind('/') + 1);
  return file.starts_with("libfabric") || file.starts_with("libpsm") ||
         file.starts_with("libinfinipath") || file.starts_with("libucs") ||
         file.ends_with("-fi.so");
}

/// Puts back the handlers that a library has replaced, and saves those that the application has.
void reconcile(SavedHandlers& saved) REQUIRES(saved.mutex) {
  for (std::size_t i = 0; i < hooked.size(); ++i) {
    struct sigaction current {};
    sigaction(hooked[i], nullptr, &current);
    if (saved.guards > 0 && current.sa_handler != saved.actions[i].sa_handler &&
        is_from_fabric_library(current)) {
      sigaction(hooked[i], &saved.actions[i], nullptr);
    } else {
      saved.actions[i] = current;
    }
  }
}

}  // namespace

SignalMask::SignalMask() {
  sigset_t blocked;
  sigfillset(&blocked);
  // Faults go to the thread that caused them, and profilers sample every thread.
  for (const int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS, SIGPROF}) {
    sigdelset(&blocked, number);
  }
  pthread_sigmask(SIG_BLOCK, &blocked, &before_);
}

SignalMask::~SignalMask() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

SignalGuard::SignalGuard() {
  SavedHandlers& saved = saved_handlers.get();
  const Lock lock(saved.mutex);
  reconcile(saved);
  ++saved.guards;
}

SignalGuard::~SignalGuard() {
  SavedHandlers& saved = saved_handlers.get();
  const Lock lock(saved.mutex);
  reconcile(saved);
  --saved.guards;
}

}  // namespace yonder::base

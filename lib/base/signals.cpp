#include "base/signals.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <chrono>
#include <memory>
#include <system_error>

#include "base/error.hpp"

namespace yonder::base {
namespace {

std::recursive_timed_mutex guard_mutex;
thread_local bool held_for_fork = false;

// The wait is limited, because the guard's holder may need a lock that another fork handler took.
void before_fork() {
  held_for_fork =
      guard_mutex.try_lock_until(std::chrono::system_clock::now() + std::chrono::seconds(10));
}

void after_fork_in_parent() {
  if (held_for_fork) {
    guard_mutex.unlock();
  }
}

// A thread of the parent owns the mutex, so the child cannot unlock it and makes a new one.
void after_fork_in_child() { std::construct_at(&guard_mutex); }

std::recursive_timed_mutex& mutex_safe_across_fork() {
  [[maybe_unused]] static const int watching =
      pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
  return guard_mutex;
}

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

}  // namespace

SignalGuard::SignalGuard() : exclusive_(mutex_safe_across_fork()) {
  sigset_t blocked;
  sigfillset(&blocked);
  // Faults go to the thread that caused them, and profilers sample every thread.
  for (const int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS, SIGPROF}) {
    sigdelset(&blocked, number);
  }
  pthread_sigmask(SIG_BLOCK, &blocked, &mask_);
  for (std::size_t i = 0; i < hooked.size(); ++i) {
    sigaction(hooked[i], nullptr, &handlers_[i]);
  }
}

SignalGuard::~SignalGuard() {
  for (std::size_t i = 0; i < hooked.size(); ++i) {
    struct sigaction current {};
    sigaction(hooked[i], nullptr, &current);
    if (current.sa_handler != handlers_[i].sa_handler && is_from_fabric_library(current)) {
      sigaction(hooked[i], &handlers_[i], nullptr);
    }
  }
  pthread_sigmask(SIG_SETMASK, &mask_, nullptr);
}

std::thread start_thread(const std::string& name, std::function<void()> body) {
  const SignalGuard guard;
  try {
    return std::thread([name, body = std::move(body)] {
      pthread_setname_np(pthread_self(), name.c_str());
      body();
    });
  } catch (const std::system_error& failure) {
    fail(ErrorCode::out_of_resources, "cannot start a thread: ", failure.what(),
         "; see 'ulimit -u'");
  }
}

void finish_thread(std::thread& thread) {
  if (thread.get_id() == std::this_thread::get_id()) {
    thread.detach();
  } else if (thread.joinable()) {
    thread.join();
  }
}

}  // namespace yonder::base

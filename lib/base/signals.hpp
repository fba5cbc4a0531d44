#pragma once

#include <array>
#include <csignal>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

namespace yonder::base {

/// Undoes the signal handlers that libfabric and its libraries install while this lives. Threads
/// that they start meanwhile inherit a mask that keeps the application's signals away from them.
///
/// fork() waits until no guard exists, because those libraries hold locks during the guarded calls
/// that a child would need in order to exit.
class SignalGuard {
 public:
  SignalGuard();
  SignalGuard(const SignalGuard&) = delete;
  SignalGuard& operator=(const SignalGuard&) = delete;
  ~SignalGuard();

 private:
  static constexpr std::array hooked{SIGINT, SIGTERM, SIGSEGV, SIGBUS, SIGILL, SIGABRT};

  // Guards exclude each other, or one could save and later restore a handler that the other undoes.
  std::unique_lock<std::recursive_timed_mutex> exclusive_;
  sigset_t mask_{};
  std::array<struct sigaction, hooked.size()> handlers_{};
};

/// Starts a thread that never receives the application's signals.
std::thread start_thread(const std::string& name, std::function<void()> body);
/// Joins the thread if it was started. If that thread itself is the caller, it is detached instead.
void finish_thread(std::thread& thread);

}  // namespace yonder::base

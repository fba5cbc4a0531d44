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
/// fork() waits for it, because those libraries hold locks meanwhile that a child needs to exit.
class SignalGuard {
 public:
  SignalGuard();
  SignalGuard(const SignalGuard&) = delete;
  SignalGuard& operator=(const SignalGuard&) = delete;
  ~SignalGuard();

 private:
  static constexpr std::array hooked{SIGINT, SIGTERM, SIGSEGV, SIGBUS, SIGILL, SIGABRT};

  // Two overlapping guards would save, and then restore, each other's intruders.
  std::unique_lock<std::recursive_timed_mutex> exclusive_;
  sigset_t mask_{};
  std::array<struct sigaction, hooked.size()> handlers_{};
};

/// A thread that never receives the application's signals.
std::thread start_thread(const std::string& name, std::function<void()> body);
/// Joins it, if there is one. Called from that very thread, it lets it run on instead.
void finish_thread(std::thread& thread);

}  // namespace yonder::base

#pragma once

#include <csignal>

#include "base/fork.hpp"

namespace yonder::base {

/// Blocks the application's signals in this thread while it lives. Threads that start meanwhile
/// inherit the mask, and so never receive those signals.
class SignalMask {
 public:
  SignalMask();
  SignalMask(const SignalMask&) = delete;
  SignalMask& operator=(const SignalMask&) = delete;
  ~SignalMask();

 private:
  sigset_t before_{};
};

/// Undoes the signal handlers that libfabric and its libraries install while this lives. Guards do
/// not exclude each other, so a call that blocks under one holds up no other thread but fork().
class SignalGuard {
 public:
  SignalGuard();
  SignalGuard(const SignalGuard&) = delete;
  SignalGuard& operator=(const SignalGuard&) = delete;
  ~SignalGuard();

 private:
  ForkDelay fork_delay_;
  SignalMask mask_;
};

}  // namespace yonder::base

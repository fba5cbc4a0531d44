#include "cli/interrupt.hpp"

#include <semaphore.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>

namespace yonder::cli {
namespace {

constexpr unsigned grace_seconds = 2;

std::atomic<int> caught_signal = 0;
std::atomic<bool> is_success = false;
std::atomic<bool> has_leftover = false;
std::array<char, PATH_MAX> leftover{};
sem_t arrival;

void handle(int number, void (*handler)(int)) {
  // SA_RESTART is left out, so that a blocked read or write returns.
  struct sigaction action {};
  action.sa_handler = handler;
  action.sa_flags = SA_NODEFER;
  sigaction(number, &action, nullptr);
}

void on_interrupt(int number) {
  const int saved_errno = errno;
  int none = 0;
  if (!caught_signal.compare_exchange_strong(none, number)) {
    exit_interrupted();
  }
  handle(SIGALRM, on_interrupt);
  alarm(grace_seconds);
  sem_post(&arrival);
  errno = saved_errno;
}

}  // namespace

void catch_interrupts() {
  sem_init(&arrival, 0, 0);
  handle(SIGINT, on_interrupt);
  handle(SIGTERM, on_interrupt);
  const bool under_nohup = std::signal(SIGHUP, SIG_IGN) == SIG_IGN;
  if (!under_nohup) {
    handle(SIGHUP, on_interrupt);
  }
  handle(SIGPIPE, SIG_IGN);
  handle(SIGXFSZ, SIG_IGN);
}

void treat_interrupt_as_success() { is_success = true; }

void remove_on_interrupt(const std::string& path) {
  has_leftover = false;
  leftover[path.copy(leftover.data(), leftover.size() - 1)] = '\0';
  has_leftover = !path.empty();
}

bool interrupted() { return caught_signal != 0; }

void throw_if_interrupted() {
  if (interrupted()) {
    throw Interrupted();
  }
}

void wait_for_interrupt() {
  while (!interrupted()) {
    sem_wait(&arrival);
  }
}

void exit_interrupted() {
  if (has_leftover) {
    unlink(leftover.data());
  }
  if (is_success) {
    _exit(0);
  }
  handle(caught_signal, SIG_DFL);
  raise(caught_signal);
  _exit(128 + caught_signal);
}

}  // namespace yonder::cli

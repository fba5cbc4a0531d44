#include "memory/process.hpp"

#include <pthread.h>

#include <random>

namespace yonder::memory {
namespace {

// Counted, because getpid() is a system call and Origin is checked for every transfer.
std::atomic<unsigned> forks_so_far = 0;

struct Token {
  std::uint64_t value = [] {
    std::random_device source;
    return std::uniform_int_distribution<std::uint64_t>()(source);
  }();
};

PerProcess<Token> token;

}  // namespace

Origin::Origin() : forks_(forks_so_far.load(std::memory_order_relaxed)) {
  [[maybe_unused]] static const int counting =
      pthread_atfork(nullptr, nullptr, [] { ++forks_so_far; });
}

bool Origin::is_this_process() const {
  return forks_ == forks_so_far.load(std::memory_order_relaxed);
}

std::uint64_t process_token() { return token.get().value; }

}  // namespace yonder::memory

#include "base/process.hpp"

#include <pthread.h>

#include <atomic>

namespace yonder::base {
namespace {

std::atomic<unsigned> forks = 0;

}  // namespace

ForkDetector::ForkDetector() : generation_(forks.load(std::memory_order_relaxed)) {
  [[maybe_unused]] static const int watching = pthread_atfork(nullptr, nullptr, [] { ++forks; });
}

bool ForkDetector::inherited() const {
  return forks.load(std::memory_order_relaxed) != generation_;
}

}  // namespace yonder::base

#include "support/threads.hpp"

#include <thread>
#include <vector>

#include "support/pattern.hpp"

namespace yonder::test {

std::string on_threads(std::uint64_t count,
                       const std::function<std::string(std::uint64_t index)>& body) {
  std::vector<std::string> verdicts(count);
  std::vector<std::thread> threads;
  threads.reserve(count);
  for (std::uint64_t index = 0; index < count; ++index) {
    threads.emplace_back([&, index] {
      try {
        verdicts[index] = body(index);
      } catch (const std::exception& error) {
        verdicts[index] = error.what();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (std::uint64_t index = 0; index < count; ++index) {
    if (verdicts[index] != kSame) return "thread " + std::to_string(index) + ": " + verdicts[index];
  }
  return kSame;
}

}  // namespace yonder::test

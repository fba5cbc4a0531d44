#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <future>
#include <thread>

#include "base/fork.hpp"
#include "base/loader.hpp"
#include "support/catch.hpp"

namespace yonder::base {

TEST_CASE("A thread that delays a fork can still look at the loaded libraries", "[unit]") {
  std::promise<void> delaying;
  std::promise<void> forked;
  std::atomic<bool> has_looked = false;
  const std::jthread looker([&] {
    {
      const ForkDelay delay;
      delaying.set_value();
      // The fork is waiting by then.
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      has_looked = !loaded_library("libc").empty();
    }
    // ThreadSanitizer would report a thread that had ended as a leak in the child.
    forked.get_future().wait();
  });
  delaying.get_future().wait();
  const pid_t child = fork();
  if (child == 0) {
    _exit(has_looked && libraries_loaded() > 0 ? 0 : 1);
  }
  forked.set_value();
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
}

}  // namespace yonder::base

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include <filesystem>

#include "base/signals.hpp"
#include "helpers.hpp"

namespace yonder::memory::test {
namespace {

std::vector<int> arena_descriptors() {
  std::vector<int> found;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    if (read_symlink(entry, closed).string().find("memfd:yonder-host") != std::string::npos) {
      found.push_back(std::stoi(entry.path().filename()));
    }
  }
  return found;
}

bool succeeds_in_a_forked_child(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    bool succeeded = false;
    failure_of([&] { succeeded = body(); });
    _exit(succeeded ? 0 : 1);
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace

TEST_CASE("thousands of host allocations share one sealed descriptor") {
  std::vector<std::shared_ptr<std::byte>> held(3000);
  for (auto& data : held) {
    data = host().allocate(100);
  }
  const std::vector<int> descriptors = arena_descriptors();
  REQUIRE(descriptors.size() == 1);
  CHECK(fcntl(descriptors[0], F_GETFD) == FD_CLOEXEC);
  CHECK(ftruncate(descriptors[0], 0) == -1);
}

TEST_CASE("freeing host memory gives its pages back") {
  auto data = allocate_with(Memory::host(), random_bytes(MiB, 1));
  const auto mapping = host().map(host().share(data.get(), MiB), MiB);
  data.reset();
  CHECK(holds(mapping.get(), base::Bytes(MiB)));
}

TEST_CASE("no damaged byte of a host handle gives a mapping that faults") {
  const auto data = host().allocate(100);
  const Share good = host().share(data.get(), 100);
  std::size_t refused = 0;
  for (std::size_t i = 0; i < good.handle.size(); ++i) {
    Share damaged = good;
    damaged.handle[i] ^= std::byte{0x41};
    std::shared_ptr<const std::byte> mapping;
    failure_of([&] { mapping = host().map(damaged, 1); });
    CHECK((!mapping || cpu_can_read(mapping.get())));
    refused += mapping ? 0 : 1;
  }
  CHECK(refused > good.handle.size() * 3 / 4);
}

TEST_CASE("a forked child that frees and allocates leaves its parent's bytes alone") {
  const base::Bytes bytes = random_bytes(MiB, 1);
  const base::Bytes other = random_bytes(MiB, 2);
  for (const Memory memory : {Memory::host(), Memory::sim()}) {
    CAPTURE(to_string(memory));
#ifdef __SANITIZE_THREAD__
    if (memory == Memory::sim()) {
      return skip("ThreadSanitizer lets no forked child start sim's thread");
    }
#endif
    auto data = allocate_with(memory, bytes);
    CHECK(succeeds_in_a_forked_child([&] {
      data.reset();
      data = allocate_with(memory, other);
      return holds(data.get(), other);
    }));
    CHECK(holds(data.get(), bytes));
    CHECK(holds(allocator(memory).allocate(MiB).get(), base::Bytes(MiB)));
  }
}

TEST_CASE("a fork waits until another thread has left a library's set-up") {
  std::atomic<bool> entered = false;
  std::atomic<bool> finished = false;
  const std::jthread setting_up([&] {
    const base::SignalGuard guard;
    entered = true;
    entered.notify_one();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    finished = true;
  });
  entered.wait(false);
  CHECK(succeeds_in_a_forked_child([&] {
    if (finished) {
      const base::SignalGuard guard;
    }
    return finished.load();
  }));
}

TEST_CASE("a limit on file sizes gives an error, not a signal") {
  CHECK(succeeds_in_a_forked_child([] {
    const rlimit limit{MiB, MiB};
    setrlimit(RLIMIT_FSIZE, &limit);
    for (int i = 0; i < 10; ++i) {
      host().allocate(MiB / 2);
    }
    return contains(failure_of([] { host().allocate(2 * MiB); }), "ulimit -f");
  }));
}

}  // namespace yonder::memory::test

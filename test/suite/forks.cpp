// Forking and exiting while threads are inside the library.
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <tuple>

#include "support/suite.hpp"

namespace yonder::test {
namespace {

/// Reads the owner's region through a new context, and returns a status for a process to exit with.
int read_in_new_context(const std::string& address, Pattern expected) noexcept {
  const Context context(connecting());
  const RemoteRegion remote = context.connect(address).open("data");
  return read_and_compare(context, remote, expected) == kSame ? EXIT_SUCCESS : EXIT_FAILURE;
}

TEST_CASE("A child that is forked beside busy threads can use a context of its own", "[guest]") {
#ifdef YONDER_TEST_SANITIZED
  return skip("a sanitizer's own locks are not safe across fork");
#endif
  if (variable("FI_PROVIDER").starts_with("verbs")) {
    return skip(
        "librdmacm gives a forked child its parent's device file, which the kernel refuses");
  }
  const Partner owner;
  const Partner parent(connecting());
  const BlockSpec owned{Memory::host(), 4 * kKiB};
  owner.expose("data", owned);
  parent.connect(owner.address());

  const int status = parent.process().run(
      [](ChildState& state, const std::string& address, Pattern contents) {
        const RemoteRegion remote = state.peer.open("data");
        Buffer buffer = state.context->allocate(remote.size());
        Transfer inherited = remote.read(0, buffer);
        inherited.wait();
        const std::jthread registering([&](const std::stop_token& stop) {
          std::array<std::byte, 64> memory{};
          while (!stop.stop_requested()) std::ignore = state.context->register_memory(memory);
        });
        const std::jthread reading([&](const std::stop_token& stop) {
          const Buffer sink = state.context->allocate(remote.size());
          while (!stop.stop_requested()) remote.read(0, sink).wait();
        });

        const std::jthread exposing([&](const std::stop_token& stop) {
          std::array<std::byte, 64> memory{};
          const std::vector<RegionSpec> specs(200, {.memory = memory});
          while (!stop.stop_requested()) std::ignore = state.context->expose_all(specs);
        });

        int result = 0;
        for (std::uint64_t round = 0; round < scaled(20, 2) && result == 0; ++round) {
          const pid_t forked = fork();
          if (forked == 0) {
            alarm(static_cast<unsigned>(hang_timeout() / std::chrono::seconds(2)));
            inherited = {};
            buffer = {};
            _exit(read_in_new_context(address, contents));
          }
          waitpid(forked, &result, 0);
        }
        return result;
      },
      owner.address(), owned.contents);
  CHECK(status == 0);
  CHECK_NOTHROW(parent.read("data", Memory::host(), owned.contents));
}

TEST_CASE("A forked child's stores into a Buffer stay its own", "[guest]") {
  const Link link;
  const BlockSpec owned{Memory::host(), 64 * kKiB};
  const RemoteRegion remote = link.share("data", owned);
  const int status = link.owner.process().run(
      [](ChildState& state, Pattern inherited) {
        const pid_t forked = fork();
        if (forked == 0) {
          const Span memory = state.blocks.at("data").span();
          const Bytes expected = inherited.bytes(memory.size());
          const bool is_whole = std::memcmp(memory.data(), expected.data(), memory.size()) == 0;
          std::memset(memory.data(), 0, memory.size());
          _exit(is_whole ? 0 : 1);
        }
        int result = -1;
        waitpid(forked, &result, 0);
        return result;
      },
      owned.contents);
  CHECK(status == 0);
  CHECK(read_and_compare(link.context, remote, owned.contents) == kSame);
}

TEST_CASE("Under RDMAV_FORK_SAFE, a child keeps what shares a page with a region", "[guest]") {
  if (!variable("FI_PROVIDER").starts_with("verbs")) return skip("this needs verbs");
  const Partner owner(child_with({{"RDMAV_FORK_SAFE", "1"}}));
  const Partner user(connecting());
  const BlockSpec owned{Memory::host(), 2 * kKiB, Pattern::fresh(), Origin::caller};
  owner.expose("data", owned);
  user.connect(owner.address());
  CHECK(user.read("data", Memory::host(), owned.contents).route == Route::direct);
  const int status = owner.process().run([](ChildState& state) {
    const auto* region = static_cast<const volatile char*>(state.blocks.at("data").span().data());
    const pid_t forked = fork();
    if (forked == 0) {
      std::ignore = region[-1] + region[2 * kKiB];
      _exit(0);
    }
    int result = -1;
    waitpid(forked, &result, 0);
    return result;
  });
  CHECK(status == 0);
  const Pattern later = Pattern::fresh();
  owner.fill("data", later);
  CHECK_NOTHROW(user.read("data", Memory::host(), later));
}

TEST_CASE("A process exits cleanly while its threads connect, read and wait", "[guest]") {
#ifdef YONDER_TEST_SANITIZED
  return skip("what the running threads hold would count as leaked");
#endif
  const Partner owner;
  owner.expose("data", {Memory::host(), 4 * kMiB});
  for (std::uint64_t round = 0; round < scaled(3, 1); ++round) {
    Child child;
    child.run(
        [](ChildState&, const ContextOptions& options, const std::string& address) {
          const auto* context = new Context(options);
          const auto read = [context, address] {
            const Buffer sink = context->allocate(4 * kMiB);
            (void)OUTCOME(context->connect(address).open("data").read(0, sink).wait());
          };
          read();
          std::thread([read] {
            while (true) read();
          }).detach();
          std::thread([context] {
            std::ignore = context->receive(std::chrono::hours(1));
          }).detach();
        },
        connecting(), owner.address());
    std::this_thread::sleep_for(std::chrono::microseconds(next_seed() % 5000));
    CHECK(child.exit() == 0);
  }
}

}  // namespace
}  // namespace yonder::test

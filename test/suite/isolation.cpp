// One peer or transfer is slow, frozen or greedy, and the others must not pay for it.
#include <algorithm>
#include <array>
#include <deque>
#include <thread>

#include "support/providers.hpp"
#include "support/rails.hpp"
#include "support/suite.hpp"

namespace yonder::test {
namespace {

using std::chrono::milliseconds;

TEST_CASE("Frozen readers leave a healthy one its share of the staging memory",
          "[isolation][own-providers]") {
  if (is_slow()) return skip(kTooSlow);
  ContextOptions options = listening();
  options.lanes = 8;
  options.peer_timeout = std::chrono::hours(1);
  const Partner owner(child_on("tcp"), options);
  const BlockSpec owned{Memory::sim(), 64 * kMiB};
  owner.expose("data", owned);
  std::deque<Partner> readers;
  for (int i = 0; i < 5; ++i) {
    const Partner& reader = readers.emplace_back(child_on("tcp"), options);
    reader.connect(owner.address());
    reader.read("data", Memory::host(), owned.contents);
  }
  // The owner finds each one's requests waiting, and leases slots that never come back.
  for (int i = 0; i < 4; ++i) {
    Child& frozen = readers[i].process();
    frozen.run([](ChildState& state) {
      state.remotes.push_back(state.peer.open("data"));
      state.buffers.push_back(state.context->allocate(state.remotes.back().size()));
      state.remotes.back().read(0, state.buffers.back()).wait();
    });
    owner.process().stop();
    frozen.run([](ChildState& state) {
      state.transfers.push_back(state.remotes.back().read(0, state.buffers.back()));
      std::this_thread::sleep_for(milliseconds(30));
    });
    frozen.stop();
    owner.process().resume();
  }
  CHECK_NOTHROW(readers.back().read("data", Memory::host(), owned.contents));
  CHECK(owner.staging_bytes() <= options.staging_limit);
  for (int i = 0; i < 4; ++i) {
    readers[i].process().resume();
    CHECK_NOTHROW(readers[i].process().run([](ChildState& state) { state.transfers[0].wait(); }));
  }
}

struct SlowLink {
  unsigned megabits = 40;
  Duration first_timeout = hang_timeout();
};

/// An owner that sends slowly, and a reader that has begun to read two of its regions.
void on_slow_link(const SlowLink& link,
                  const std::function<void(const Partner& owner, Child& reader)>& body) {
  if (is_slow()) return skip("the emulated machine has no veth driver");
  auto first = child_on("tcp");
  auto second = child_on("tcp");
  if (const std::string why_not = lay_rails(*first, *second); !why_not.empty()) {
    return skip("no rails between network namespaces: " + why_not);
  }
  if (!limit_rate(*first, link.megabits)) return skip("`tc` is missing, or the kernel has no tbf");
  ContextOptions options = connecting();
  options.insecure = true;
  // Each lane adds to the bytes that are under way when a transfer is stopped.
  options.lanes = 8;
  options.close_timeout = milliseconds(600);
  const Partner reader(std::move(second), options);
  options.listen = std::string(kFirstRailHost) + ":0";
  const Partner owner(std::move(first), options);
  const BlockSpec small{Memory::host(), 3 * kMiB};
  owner.expose("large", {Memory::host(), 64 * kMiB});
  owner.expose("small", small);
  owner.expose("idle", {Memory::host(), kKiB});
  reader.expose("large", {Memory::host(), 64 * kMiB});
  reader.expose("small", {Memory::host(), small.size});
  reader.connect(owner.address());
  reader.process().run(
      [](ChildState& state, Duration first_timeout) {
        state.remotes = state.peer.open_all(std::vector<std::string>{"large", "small", "idle"});
        for (const std::size_t i : {0, 1}) {
          const Span local = state.blocks.at(state.remotes[i].descriptor().name).span();
          const Duration timeout = i == 0 ? first_timeout : hang_timeout();
          state.transfers.push_back(state.remotes[i].read(0, local, {.timeout = timeout}));
        }
        std::this_thread::sleep_for(milliseconds(20));
      },
      link.first_timeout);

  body(owner, reader.process());
  CHECK_NOTHROW(reader.process().run([](ChildState& state) { state.transfers[1].wait(); }));
  CHECK(reader.compare("small", small.contents) == kSame);
  CHECK(reader.process().run([](ChildState& state) { return state.peer.connected(); }));
  reader.process().run([](ChildState& state) { state.peer.disconnect(); });
}

TEST_CASE("A time-out on a slow link costs no other transfer", "[isolation][own-providers]") {
  on_slow_link({.first_timeout = milliseconds(700)}, [](const Partner&, Child& reader) {
    CHECK(reader.run([](ChildState& state) { return outcome_of(state.transfers[0]); }) ==
          ErrorCode::timed_out);
  });
}

TEST_CASE("Cancelling on a slow link costs no other transfer", "[isolation][own-providers]") {
  // Bytes keep arriving, yet at this rate no step ends for seconds.
  on_slow_link({.megabits = 16}, [](const Partner&, Child& reader) {
    CHECK(reader.run([](ChildState& state) {
      std::this_thread::sleep_for(milliseconds(700));
      state.transfers[0].cancel();
      return outcome_of(state.transfers[0]);
    }) == ErrorCode::cancelled);
  });
}

TEST_CASE("Closing a region on a slow link costs no transfer of another",
          "[isolation][own-providers]") {
  on_slow_link({}, [](const Partner& owner, Child& reader) {
    owner.close("idle");
    CHECK(reader.run([](ChildState& state) { return state.transfers[0].status(); }) ==
          Status::pending);
    owner.close("large");
    CHECK(reader.run([](ChildState& state) { return outcome_of(state.transfers[0]); }) ==
          ErrorCode::region_closed);
  });
}

TEST_CASE("A very long list ends while regions come and go", "[isolation][own-providers]") {
  if (is_slow()) return skip("an emulated machine takes too long over so many regions");
  constexpr std::size_t kRegions = 300'000;
  ContextOptions options = with_local(listening(), true);
  options.timeout = hang_timeout() / 2;
  const Context owner(options);
  std::array<std::byte, 8> memory{};
  std::vector<RegionSpec> specs(kRegions, {.memory = memory});
  for (std::size_t i = 0; i < kRegions; ++i) specs[i].name = "kept " + std::to_string(i);
  const std::vector<Region> regions = owner.expose_all(specs);
  const std::jthread churn([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const Region passing = owner.expose("passing", memory);
      std::this_thread::sleep_for(milliseconds(1));
    }
  });
  const std::vector<Descriptor> listed = Context(options).connect(owner.address()).list();
  CHECK(std::ranges::count_if(
            listed, [](const Descriptor& region) { return region.name != "passing"; }) == kRegions);
}

}  // namespace
}  // namespace yonder::test

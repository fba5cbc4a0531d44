// The network between two namespaces fails in mid-transfer, and comes back.
#include <iostream>
#include <thread>

#include "support/providers.hpp"
#include "support/rails.hpp"
#include "support/stream_jobs.hpp"
#include "support/suite.hpp"

namespace yonder::test {
namespace {

using std::chrono::milliseconds;
using Clock = std::chrono::steady_clock;

constexpr std::size_t kPartitionedStreams = 4;

/// A case shortens the one time-out that it is about.
ContextOptions patient() {
  ContextOptions options = connecting();
  options.peer_timeout = options.close_timeout = std::chrono::hours(1);
  options.lanes = 3;
  options.insecure = true;
  options.listen = std::string(kFirstRailHost) + ":0";
  return options;
}

ContextOptions without_listening(ContextOptions options) {
  options.listen.clear();
  return options;
}

/// Reads and writes, whole and in batches, which run until the network is cut.
struct PartitionScene {
  PartitionScene(std::unique_ptr<Child> first, std::unique_ptr<Child> second,
                 const ContextOptions& options)
      : owner(std::move(first), options), user(std::move(second), without_listening(options)) {
    provider = user.connect(owner.address());
    owner.accept();
    for (std::size_t i = 0; i < kPartitionedStreams; ++i) {
      const Flow flow{.seed = next_seed(),
                      .size = 2 * kMiB,
                      .write = i % 2 == 1,
                      .batch = i >= 2,
                      .remote = memories().at(next_seed() % memories().size()),
                      .local = memories().at(i % memories().size())};
      add_target(owner.process(), flow);
      add_stream(user.process(), flow);
    }
    cut_rails(owner.process());
    cut_at = Clock::now();
  }

  /// Joins the streams, and says how long that took.
  std::vector<Outcome> ends(const char* cause) const {
    std::vector<Outcome> outcomes;
    outcomes.reserve(kPartitionedStreams);
    for (std::size_t i = 0; i < kPartitionedStreams; ++i)
      outcomes.push_back(join(user.process(), i));
    std::cout << provider << ", " << cause << ": all transfers had ended "
              << (Clock::now() - cut_at) / milliseconds(1) << " ms after the cut\n";
    return outcomes;
  }

  void mend() const { mend_rails(owner.process(), user.process()); }

  void check_new_connection() const {
    const BlockSpec owned{Memory::host(), 4 * kMiB};
    owner.expose("afterwards", owned);
    // An ARP lookup whose last request went out during the cut would fail this connection too.
    for (const std::string& rail : rail_names())
      configure_network(user.process(), "neighbour flush dev " + rail);
    user.connect(owner.address());
    CHECK_NOTHROW(user.read("afterwards", Memory::host(), owned.contents));
  }

  void check_memory(Target::Known known) const {
    for (std::size_t i = 0; i < kPartitionedStreams; ++i) {
      CAPTURE(i);
      CHECK(stream_verdict(user.process(), i) == kSame);
      CHECK(target_verdict(owner.process(), i, known, successes(user.process(), i)) == kSame);
    }
  }

  Partner owner;
  Partner user;
  std::string provider;
  Clock::time_point cut_at;
};

void each_provider(const ContextOptions& options,
                   const std::function<void(const PartitionScene&)>& body) {
  if (is_slow()) return skip("the emulated machine has no veth driver");
  for (const std::string provider : {"tcp", "tcp;ofi_rxm", "sockets"}) {
    DYNAMIC_SECTION(provider) {
      const Environment changes{{"FI_PROVIDER", provider}, {"YONDER_LOCAL", "off"}};
      if (!libfabric_offers(changes)) return skip("libfabric does not offer " + provider + " here");
      auto first = child_with(changes);
      auto second = child_with(changes);
      const std::string why_not = lay_rails(*first, *second);
      if (!why_not.empty()) return skip("no rails between network namespaces: " + why_not);
      body(PartitionScene(std::move(first), std::move(second), options));
    }
  }
}

TEST_CASE("In a partition, deadlines end transfers, connecting and closing",
          "[partition][own-providers]") {
  ContextOptions options = patient();
  options.close_timeout = milliseconds(50);
  each_provider(options, [](const PartitionScene& scene) {
    give(scene.user.process(), Stream::Order::expire, kPartitionedStreams);
    for (const Outcome& outcome : scene.ends("deadline passed")) {
      CAPTURE(outcome);
      // Stopping one transfer takes the connection, and the others go with it.
      CHECK((outcome == ErrorCode::timed_out || outcome == ErrorCode::disconnected));
    }
    const Outcome connecting = OUTCOME(scene.user.process().run(
        [](ChildState& state, const std::string& address) {
          (void)state.context->connect(address, milliseconds(50));
        },
        scene.owner.address()));
    CAPTURE(connecting);
    CHECK((connecting == ErrorCode::timed_out || connecting == ErrorCode::unreachable));
    close_targets(scene.owner.process(), kPartitionedStreams);

    scene.mend();
    scene.check_new_connection();
    scene.check_memory(Target::Known::old_or_new);
  });
}

TEST_CASE("In a partition, both ends give up after peer_timeout", "[partition][own-providers]") {
  ContextOptions options = patient();
  options.peer_timeout = milliseconds(1000);
  each_provider(options, [](const PartitionScene& scene) {
    for (const Outcome& outcome : scene.ends("peer_timeout of 1 s")) {
      CHECK(outcome == ErrorCode::disconnected);
    }
    REQUIRE(scene.owner.process().run(
        [](ChildState& state) { return state.peer.wait_for_disconnect(hang_timeout()); }));
    close_targets(scene.owner.process(), kPartitionedStreams);

    scene.mend();
    scene.check_new_connection();
    scene.check_memory(Target::Known::old_or_new);
  });
}

TEST_CASE("An outage or a freeze that is shorter than peer_timeout fails nothing",
          "[partition][own-providers]") {
  if (is_slow()) return skip("the emulated machine has no veth driver");
  auto first = child_on("tcp");
  auto second = child_on("tcp");
  const std::string why_not = lay_rails(*first, *second);
  if (!why_not.empty()) return skip("no rails between network namespaces: " + why_not);
  ContextOptions options = patient();
  options.peer_timeout = std::min<Duration>(injected_delay(), ContextOptions().peer_timeout);
  const Partner owner(std::move(first), options);
  const Partner user(std::move(second), without_listening(options));
  user.connect(owner.address());
  const Flow flow{.seed = next_seed(), .size = 2 * kMiB};
  add_target(owner.process(), flow);
  add_stream(user.process(), flow);

  owner.process().stop();
  std::this_thread::sleep_for(options.peer_timeout * 9 / 10);
  owner.process().resume();
  user.process().run([](ChildState& state) { (void)state.peer.list(); });
  lose_packets(owner.process(), user.process(), true);
  std::this_thread::sleep_for(options.peer_timeout * 9 / 10);
  lose_packets(owner.process(), user.process(), false);
  CHECK_NOTHROW(user.process().run([](ChildState& state) { (void)state.peer.list(); }));
  give(user.process(), Stream::Order::finish, 1);
  CHECK(join(user.process(), 0).succeeded());
  CHECK(stream_verdict(user.process(), 0) == kSame);
}

TEST_CASE("A partition that heals in time fails nothing", "[partition][own-providers]") {
  each_provider(patient(), [](const PartitionScene& scene) {
    std::this_thread::sleep_for(milliseconds(100));
    give(scene.user.process(), Stream::Order::finish, kPartitionedStreams);
    scene.mend();
    for (const Outcome& outcome : scene.ends("mended after 100 ms")) {
      CAPTURE(outcome);
      CHECK(outcome.succeeded());
    }
    close_targets(scene.owner.process(), kPartitionedStreams);
    scene.check_memory(Target::Known::exactly);
  });
}

}  // namespace
}  // namespace yonder::test

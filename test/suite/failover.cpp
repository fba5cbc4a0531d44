// One of several rails dies, and comes back.
#include <iostream>
#include <thread>

#include "support/metrics.hpp"
#include "support/providers.hpp"
#include "support/rails.hpp"
#include "support/stream_jobs.hpp"
#include "support/strict.hpp"
#include "support/suite.hpp"
#include "support/usage.hpp"

namespace yonder::test {
namespace {

using SetRail = std::function<void(bool up)>;

/// Takes a rail down under streams of every kind, and under new transfers, and brings it back.
void check_failover(const Partner& owner, const Partner& user, const std::string& nic,
                    const SetRail& set_rail) {
  const BlockSpec large{Memory::host(), 16 * kMiB};
  const BlockSpec small{Memory::host(), kKiB};
  owner.expose("large", large);
  owner.expose("small", small);
  const std::string provider = user.connect(owner.address());
  const auto uses_both = [&] {
    const Path path = user.read("large", Memory::host(), large.contents);
    return path.lanes == 2 && path.reason.empty();
  };
  const auto is_up = [&] {
    const std::string metrics =
        user.process().run([](ChildState& state) { return state.context->metrics(); });
    return sum_of(metrics, "yonder_rail_up{provider=\"" + provider + "\",nic=\"" + nic) == 1;
  };
  REQUIRE(eventually(uses_both));
  CHECK(is_up());
  constexpr std::size_t kFlows = 4;
  for (std::size_t i = 0; i < kFlows; ++i) {
    const Flow flow{.seed = next_seed(),
                    .size = 4 * kMiB,
                    .write = i % 2 == 1,
                    .batch = i >= 2,
                    .remote = i >= 2 ? Memory::sim() : Memory::host(),
                    .local = i == 3 ? Memory::sim() : Memory::host()};
    add_target(owner.process(), flow);
    add_stream(user.process(), flow);
  }

  set_rail(false);
  const auto lost_at = std::chrono::steady_clock::now();
  Path path;
  // The streams may be the first to meet the dead rail.
  REQUIRE(eventually([&] {
    path = user.read("large", Memory::host(), large.contents);
    return !path.reason.empty();
  }));
  std::cout << provider << ": a read had moved to the other rail "
            << (std::chrono::steady_clock::now() - lost_at) / std::chrono::milliseconds(1)
            << " ms after the loss\n";
  CHECK(path.reason.starts_with("the rail over " + nic + " is down: "));
  CHECK(eventually([&] { return !is_up(); }));
  // Regions still open, and small transfers move, even if it was the first lane's rail.
  CHECK(user.read("small", Memory::host(), small.contents).lanes == 1);
  give(user.process(), Stream::Order::finish, kFlows);
  for (std::size_t i = 0; i < kFlows; ++i) CHECK(join(user.process(), i).succeeded());

  set_rail(true);
  CHECK(eventually(uses_both));
  CHECK(is_up());
  // What waited in the dead rail must not have landed now.
  close_targets(owner.process(), kFlows);
  for (std::size_t i = 0; i < kFlows; ++i) {
    CHECK(stream_verdict(user.process(), i) == kSame);
    CHECK(target_verdict(owner.process(), i, Target::Known::exactly,
                         successes(user.process(), i)) == kSame);
  }
}

TEST_CASE("Steps move off an RDMA NIC that dies, and back when it returns",
          "[failover][own-providers]") {
  if (is_slow()) return skip(kTooSlow);
  const auto [name, nic, state] = GENERATE(table<std::string, std::string, std::string>({
      {"verbs", "nic0", "silent"},
      {"verbs", "nic1", "failing"},
      {"efa", "nic1", "silent"},
      {"cxi", "nic0", "failing"},
  }));
  CAPTURE(name, nic, state);
  const Partner owner(imitating(name, {{"FI_STRICT_NICS", "nic0,nic1"}}));
  const Partner user(imitating(name, {{"FI_STRICT_NICS", "nic0,nic1"}}));
  check_failover(owner, user, nic, [&, nic = nic, state = state](bool up) {
    set_link(owner.process(), nic, up ? "up" : state);
  });
}

TEST_CASE("Steps move off an interface that dies, and back when it returns",
          "[failover][own-providers]") {
  if (is_slow()) return skip("the emulated machine has no veth driver");
  auto first = child_on("tcp");
  auto second = child_on("tcp");
  const std::string why_not = lay_rails(*first, *second);
  if (!why_not.empty()) return skip("no rails between network namespaces: " + why_not);
  ContextOptions options = connecting();
  options.nics = rail_names();
  options.lanes = 2;
  const Partner user(std::move(second), options);
  // Control runs over the second rail, and packets are lost on the first.
  options.listen = "192.0.2.5:0";
  options.insecure = true;
  const Partner owner(std::move(first), options);
  check_failover(owner, user, rail_names().front(),
                 [&](bool up) { lose_packets(owner.process(), user.process(), !up); });
}

TEST_CASE("When no rail works, the connection ends with the provider's words",
          "[failover][own-providers]") {
  if (is_slow()) return skip(kTooSlow);
  ContextOptions options = listening();
  options.peer_timeout = std::chrono::seconds(1);
  const Partner owner(imitating("verbs", {{"FI_STRICT_NICS", "nic0,nic1"}}));
  const Partner user(imitating("verbs", {{"FI_STRICT_NICS", "nic0,nic1"}}), options);
  const BlockSpec owned{Memory::host(), kKiB};
  owner.expose("data", owned);
  user.connect(owner.address());
  for (const char* nic : {"nic0", "nic1"}) set_link(user.process(), nic, "failing");
  const Outcome outcome = OUTCOME(user.read("data", Memory::host(), owned.contents));
  CAPTURE(outcome);
  CHECK(outcome == ErrorCode::disconnected);
  CHECK(outcome.mentions("no rail has worked"));
  CHECK(outcome.mentions("link is down"));
}

// The later failures can outlive their endpoint, and rxm crashes if it is asked about those.
TEST_CASE("The provider explains only the failure that breaks a connection",
          "[failover][own-providers]") {
  if (is_slow()) return skip(kTooSlow);
  ContextOptions options = listening();
  options.lanes = 1;
  const Partner owner(imitating("efa"), options);
  const Partner user(imitating("efa", {{"FI_STRICT_MAX_MSG_SIZE", "4096"}}), options);
  const BlockSpec owned{Memory::host(), kMiB};
  owner.expose("data", owned);
  user.connect(owner.address());
  set_link(user.process(), "nic0", "failing");
  const Outcome outcome = OUTCOME(user.read("data", Memory::host(), owned.contents));
  CAPTURE(outcome);
  CHECK(outcome.mentions("link is down"));
  REQUIRE(eventually([&] { return strict_count(user.process(), "bytes_in_flight") == 0; }));
  CHECK(strict_count(user.process(), "reads") > 100);
  // The lane connects once more before it gives up.
  CHECK(strict_count(user.process(), "explained_failures") == 2);
}

TEST_CASE("A frozen peer is not taken for a dead rail", "[failover][own-providers]") {
  if (is_slow()) return skip(kTooSlow);
  const Partner owner(imitating("verbs", {{"FI_STRICT_NICS", "nic0,nic1"}}));
  const Partner user(imitating("verbs", {{"FI_STRICT_NICS", "nic0,nic1"}}));
  const Flow flow{.seed = next_seed(), .size = kKiB};
  user.connect(owner.address());
  add_target(owner.process(), flow);
  add_stream(user.process(), flow);
  owner.process().stop();
  std::this_thread::sleep_for(std::chrono::seconds(2));
  owner.process().resume();
  give(user.process(), Stream::Order::finish, 1);
  CHECK(join(user.process(), 0).succeeded());
  CHECK(strict_count(user.process(), "endpoints") == 1);
}

}  // namespace
}  // namespace yonder::test

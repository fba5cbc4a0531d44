// The peers of a rail share its FI_EP_RDM endpoint.
#include <sys/resource.h>

#include "support/providers.hpp"
#include "support/stream_jobs.hpp"
#include "support/strict.hpp"
#include "support/suite.hpp"

namespace yonder::test {
namespace {

bool allow_descriptors(Child& child, rlim_t count) {
  return child.run(
      [](ChildState&, rlim_t wanted) {
        rlimit files{};
        getrlimit(RLIMIT_NOFILE, &files);
        files.rlim_cur = std::max(files.rlim_cur, wanted);
        return setrlimit(RLIMIT_NOFILE, &files) == 0;
      },
      count);
}

/// Each context has an endpoint of its own, so the owner sees that many addresses.
void connect_crowd(const Partner& crowd, const std::string& address, int contexts, int peers) {
  crowd.process().run(
      [](ChildState& state, const std::string& owner, int count, int connections) {
        while (std::ssize(state.contexts) < count) state.contexts.emplace_back(connecting());
        for (int i = 0; i < connections; ++i) {
          state.remotes.push_back(state.contexts.at(i % count).connect(owner).open("data"));
        }
      },
      address, contexts, peers);
}

std::string read_on_all(const Partner& crowd, Pattern expected) {
  return crowd.process().run(
      [](ChildState& state, Pattern pattern) {
        for (const RemoteRegion& remote : state.remotes) {
          std::string verdict = read_and_compare(*state.context, remote, pattern);
          if (verdict != kSame) return verdict;
        }
        return std::string(kSame);
      },
      expected);
}

/// Starts a read from a new peer that cannot finish, and returns how it ends.
Outcome read_from_silent(const Partner& reader, const Partner& silent) {
  const BlockSpec owned{Memory::host(), 4 * kMiB};
  silent.expose("silent", owned);
  reader.process().run(
      [](ChildState& state, const std::string& address) {
        state.bystander = state.context->connect(address);
        state.remotes.push_back(state.bystander.open("silent"));
        state.blocks.emplace("target", Block(*state.context, {Memory::host(), 4 * kMiB}));
      },
      silent.address());
  silent.process().stop();
  return OUTCOME(reader.process().run([](ChildState& state) {
    state.remotes.back()
        .read(0, state.blocks.at("target").span(), {.timeout = std::chrono::milliseconds(100)})
        .wait();
  }));
}

TEST_CASE("1,024 peers connect under a limit of 128 endpoints, and outlive a silent one",
          "[shared][own-providers]") {
  if (is_slow()) return skip(kTooSlow);
  constexpr int kPeers = 1024;
  const int contexts = variable("YONDER_TEST_SCALE") == "full" ? kPeers : 160;
  auto first = imitating("cxi", {{"FI_STRICT_EP_CNT", "128"}});
  auto second = imitating("cxi");
  if (!allow_descriptors(*first, 8192) || !allow_descriptors(*second, 4096 + 24 * contexts)) {
    return skip("the limit on open files is too low");
  }
  const Partner owner(std::move(first));
  const Partner crowd(std::move(second));
  const BlockSpec owned{Memory::host(), kKiB};
  owner.expose("data", owned);
  connect_crowd(crowd, owner.address(), contexts, kPeers);
  CHECK(read_on_all(crowd, owned.contents) == kSame);
  CHECK(strict_count(owner.process(), "endpoints") == 1);
  // The region and the flush word are registered once for all.
  CHECK(strict_count(owner.process(), "registrations") == 2);

  const Partner silent(imitating("cxi"));
  CHECK(read_from_silent(owner, silent) == ErrorCode::timed_out);
  const Pattern poison = Pattern::fresh();
  owner.fill("target", poison);
  silent.process().resume();
  CHECK(read_on_all(crowd, owned.contents) == kSame);
  CHECK(strict_count(owner.process(), "endpoints") > 1);
  CHECK(strict_count(owner.process(), "most_endpoints") <= 3);
  owner.process().run([](ChildState& state) { (void)state.bystander.list(); });
  CHECK(owner.compare("target", poison) == kSame);
}

TEST_CASE("Streams stay whole while their endpoint is replaced for a silent peer",
          "[shared][own-providers]") {
  if (is_slow()) return skip(kTooSlow);
  const std::string name = GENERATE("efa", "cxi", "tcp;ofi_rxm");
  CAPTURE(name);
  const auto child = [&] { return name == "tcp;ofi_rxm" ? child_on(name) : imitating(name); };
  const Partner hub(child());
  const Partner healthy(child());
  healthy.connect(hub.address());
  hub.accept();
  constexpr std::size_t kFlows = 2;
  for (const auto& [user, owner] : {std::pair(&hub, &healthy), std::pair(&healthy, &hub)}) {
    for (std::size_t i = 0; i < kFlows; ++i) {
      const Flow flow{.seed = next_seed(), .size = kMiB, .write = i == 1, .batch = user == &hub};
      add_target(owner->process(), flow);
      add_stream(user->process(), flow);
    }
  }

  const Partner silent(child());
  CHECK(read_from_silent(hub, silent) == ErrorCode::timed_out);
  silent.process().resume();
  for (const Partner* user : {&hub, &healthy}) {
    give(user->process(), Stream::Order::finish, kFlows);
    for (std::size_t i = 0; i < kFlows; ++i) {
      CHECK(join(user->process(), i).succeeded());
      CHECK(stream_verdict(user->process(), i) == kSame);
    }
  }
  for (const auto& [user, owner] : {std::pair(&hub, &healthy), std::pair(&healthy, &hub)}) {
    close_targets(owner->process(), kFlows);
    for (std::size_t i = 0; i < kFlows; ++i) {
      CHECK(target_verdict(owner->process(), i, Target::Known::exactly,
                           successes(user->process(), i)) == kSame);
    }
  }
}

TEST_CASE("Peers that leave in good order do not cost the others their endpoint",
          "[shared][own-providers]") {
  if (is_slow()) return skip(kTooSlow);
  const Partner owner(imitating("efa"));
  Partner visitor(imitating("efa"));
  owner.expose("data", {Memory::host(), kKiB});
  // A process that gets no core for 100 ms counts as silent, so one round in a few may replace it.
  constexpr std::uint64_t kRounds = 10;
  for (std::uint64_t round = 0; round < kRounds; ++round) {
    visitor.connect(owner.address());
    owner.accept();
    (void)visitor.write("data", Memory::host(), Pattern::fresh());
    visitor.restart(listening());
    REQUIRE(owner.process().run(
        [](ChildState& state) { return state.peer.wait_for_disconnect(hang_timeout()); }));
  }
  CHECK(strict_count(owner.process(), "endpoints") < kRounds / 2);
}

TEST_CASE("A NIC that is out of endpoints names its limit", "[shared][own-providers]") {
  if (is_slow()) return skip(kTooSlow);
  const Partner owner(imitating("verbs", {{"FI_STRICT_EP_CNT", "1"}}));
  const BlockSpec owned{Memory::host(), kKiB};
  owner.expose("data", owned);
  const Partner first(imitating("verbs"));
  CHECK(first.connect(owner.address()) == "verbs");
  const Partner second(imitating("verbs"));
  CHECK(second.connect(owner.address()) == "tcp");
  const std::string reason = second.read("data", Memory::host(), owned.contents).reason;
  CAPTURE(reason);
  CHECK(reason.find("nic0 cannot open another endpoint") != std::string::npos);
}

}  // namespace
}  // namespace yonder::test

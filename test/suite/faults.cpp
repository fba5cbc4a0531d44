// Peers that die or freeze, and transfers that are cut short.
//
// Stopping the other process holds a transfer in mid-flight without any timing. A NIC or a shared
// mapping can finish it all the same, so only on socket providers is the failure certain.
#include <atomic>
#include <future>
#include <thread>

#include "support/suite.hpp"

namespace yonder::test {
namespace {

using std::chrono::milliseconds;

/// More than socket buffers hold.
std::uint64_t large() { return scaled(16, 2) * kMiB; }

/// Gives late bytes every chance to land: the owner runs, and serves a whole new transfer.
void let_stragglers_land(const Partner& owner) {
  const BlockSpec owned{Memory::host(), kMiB};
  const Descriptor descriptor = owner.expose("", owned);
  const Context context(connecting());
  const RemoteRegion remote = context.connect(owner.address()).open(descriptor);
  CHECK(read_and_compare(context, remote, owned.contents) == kSame);
  std::this_thread::sleep_for(milliseconds(scaled(20, 200)));
}

void check_cut_short(const Outcome& outcome, ErrorCode expected) {
  if (runs_on_socket_provider() || !outcome.succeeded()) CHECK(outcome == expected);
}

/// A region that was opened and used, and local memory of the same size.
struct FaultScene : Link {
  explicit FaultScene(Memory memory, const ContextOptions& own_options = connecting())
      : Link(listening(), own_options),
        owned{memory, large()},
        remote(share("data", owned)),
        local(context, {memory, owned.size}) {
    remote.read(0, local.subspan(0, 1)).wait();
  }

  /// After a read has ended early, nothing may touch its memory, even once the owner resumes.
  void check_no_late_read() const {
    const Pattern poison = Pattern::fresh();
    local.fill(poison);
    owner.process().resume();
    let_stragglers_land(owner);
    CHECK(local.compare(poison) == kSame);
  }

  BlockSpec owned;
  RemoteRegion remote;
  Block local;
};

TEST_CASE("A killed owner ends its transfers, and no others", "[faults]") {
  each_memory([](Memory memory) {
    const FaultScene scene(memory);
    const Partner survivor;
    survivor.expose("data", scene.owned);
    const RemoteRegion other = scene.context.connect(survivor.address()).open("data");
    const std::uint64_t half = scene.owned.size / 2;

    scene.owner.process().stop();
    const Transfer read = scene.remote.read(0, scene.local.subspan(0, half));
    const Transfer write = scene.remote.write(half, scene.local.subspan(half, half));
    scene.owner.process().kill();
    check_cut_short(outcome_of(read), ErrorCode::disconnected);
    check_cut_short(outcome_of(write), ErrorCode::disconnected);
    if (read.status() == Status::done) {
      CHECK(compare(scene.local.subspan(0, half), scene.owned.contents) == kSame);
    }

    CHECK(scene.peer.wait_for_disconnect(hang_timeout()));
    CHECK(outcome_of(scene.remote.read(0, scene.local.span())) == ErrorCode::disconnected);
    CHECK(read_and_compare(scene.context, other, scene.owned.contents, memory) == kSame);
  });
}

// libfabric 1.17's tcp corrupts its shared queue when an endpoint closes in the middle of an
// answer.
TEST_CASE("Disconnecting in mid-read leaves other connections whole", "[faults]") {
  const FaultScene scene(Memory::host());
  const Block other(scene.context, {Memory::host(), scene.owned.size});
  for (std::uint64_t round = 0; round < scaled(20, 3); ++round) {
    const Peer doomed = scene.context.connect(scene.owner.address());
    const Transfer cut = doomed.open("data").read(0, other.span());
    (void)cut.wait_for(std::chrono::microseconds(100 * round));
    doomed.disconnect();
    const Outcome outcome = outcome_of(cut);
    CHECK((outcome.succeeded() || outcome == ErrorCode::disconnected));

    scene.local.fill(Pattern::fresh());
    scene.remote.read(0, scene.local.span()).wait();
    CHECK(scene.local.compare(scene.owned.contents) == kSame);
  }
}

TEST_CASE("A read from a stopped owner times out, and no byte comes late", "[faults]") {
  each_memory([](Memory memory) {
    const FaultScene scene(memory);
    scene.owner.process().stop();
    const Transfer read = scene.remote.read(0, scene.local.span(), {.timeout = milliseconds(50)});
    check_cut_short(outcome_of(read), ErrorCode::timed_out);
    if (read.status() == Status::done) CHECK(scene.local.compare(scene.owned.contents) == kSame);
    scene.check_no_late_read();
  });
}

TEST_CASE("A write to a stopped owner times out, and lets go of its source", "[faults]") {
  each_memory([](Memory memory) {
    const FaultScene scene(memory);
    const Pattern written = Pattern::fresh();
    scene.local.fill(written);
    scene.owner.process().stop();
    const Transfer write = scene.remote.write(0, scene.local.span());
    check_cut_short(OUTCOME(write.wait(milliseconds(50))), ErrorCode::timed_out);
    CHECK(write.status() != Status::pending);

    scene.local.fill(Pattern::fresh());
    scene.owner.process().resume();
    let_stragglers_land(scene.owner);
    CHECK(compare_either(scene.owner.bytes("data"), scene.owned.contents, written) == kSame);
  });
}

TEST_CASE("A stopped owner is given up after peer_timeout", "[faults]") {
  ContextOptions options = connecting();
  options.peer_timeout = milliseconds(scaled(700, 3000));
  const Link link(listening(), options);
  link.owner.process().stop();
  CHECK(link.peer.wait_for_disconnect(hang_timeout()));
  link.owner.process().resume();
}

TEST_CASE("Waiting a while leaves a transfer running", "[faults]") {
  const FaultScene scene(Memory::host());
  scene.owner.process().stop();
  const Transfer read = scene.remote.read(0, scene.local.span());
  const Status meanwhile = read.wait_for(milliseconds(20));
  scene.owner.process().resume();
  if (runs_on_socket_provider()) CHECK(meanwhile == Status::pending);
  read.wait();
  CHECK(scene.local.compare(scene.owned.contents) == kSame);
}

TEST_CASE("Cancelling leaves the peer's other transfers whole", "[faults]") {
  each_memory([](Memory memory) {
    const FaultScene scene(memory);
    const Block before(scene.context, {memory, kMiB});
    const Block after(scene.context, {memory, kMiB});
    scene.owner.process().stop();
    const Transfer earlier = scene.remote.read(1, before.span());
    const Transfer victim = scene.remote.read(0, scene.local.span());
    const Transfer later = scene.remote.read(2, after.span());
    victim.cancel();
    scene.owner.process().resume();

    const Outcome outcome = outcome_of(victim);
    if (outcome.succeeded()) {
      CHECK(scene.local.compare(scene.owned.contents) == kSame);
    } else {
      CHECK(outcome == ErrorCode::cancelled);
    }
    scene.check_no_late_read();
    earlier.wait();
    later.wait();
    CHECK(before.compare(scene.owned.contents.from(1)) == kSame);
    CHECK(after.compare(scene.owned.contents.from(2)) == kSame);
    CHECK(scene.peer.connected());
  });
}

TEST_CASE("Destroying a pending transfer ends it first", "[faults]") {
  each_memory([](Memory memory) {
    const FaultScene scene(memory);
    (void)scene.remote.read(0, scene.local.span());
    scene.check_no_late_read();
    CHECK(scene.peer.connected());
  });
}

TEST_CASE("Destroying a context ends its transfers", "[faults]") {
  each_memory([](Memory memory) {
    FaultScene scene(memory);
    scene.owner.process().stop();
    const Transfer read = scene.remote.read(0, scene.local.span());
    { const Context destroyed = std::move(scene.context); }
    CHECK(read.status() != Status::pending);
    check_cut_short(outcome_of(read), ErrorCode::context_closed);
    scene.check_no_late_read();
  });
}

TEST_CASE("Closing a region under its users gives old bytes or an error", "[faults]") {
  each_pairing([](Memory remote_memory, Memory local_memory) {
    const Link link;
    const BlockSpec owned{remote_memory, scaled(2048, 256) * kKiB};
    const RemoteRegion remote = link.share("data", owned);
    // Writers write what is there already, so a reader may see nothing else.
    const Block source(link.context, {local_memory, owned.size, owned.contents});
    const Block sink(link.context, {local_memory, owned.size});
    std::atomic<int> rounds = 0;
    std::string verdict = kSame;

    auto reader = std::async(std::launch::async, [&] {
      Outcome outcome;
      while (verdict == kSame && (outcome = outcome_of(remote.read(0, sink.span()))).succeeded()) {
        verdict = sink.compare(owned.contents);
        ++rounds;
      }
      rounds += 2;
      return outcome;
    });
    auto writer = std::async(std::launch::async, [&] {
      Outcome outcome;
      while (outcome.succeeded()) outcome = outcome_of(remote.write(0, source.span()));
      return outcome;
    });
    while (rounds < 2) std::this_thread::sleep_for(milliseconds(1));
    const Pattern poison = Pattern::fresh();
    link.owner.process().run(
        [](ChildState& state, Pattern pattern) {
          state.regions.at("data").close();
          state.blocks.at("data").fill(pattern);
        },
        poison);

    CHECK(reader.get() == ErrorCode::region_closed);
    CHECK(writer.get() == ErrorCode::region_closed);
    CHECK(verdict == kSame);
    CHECK(link.peer.connected());
    let_stragglers_land(link.owner);
    CHECK(link.owner.compare("data", poison) == kSame);
  });
}

TEST_CASE("A stopped user does not hold up closing a region", "[faults]") {
  each_memory([](Memory memory) {
    // Nothing but close_timeout can release the owner.
    ContextOptions options = listening();
    options.timeout = options.peer_timeout = std::chrono::hours(1);
    options.close_timeout = milliseconds(50);
    const Context context(options);
    const BlockSpec owned{memory, large()};
    const Block block(context, owned);
    Region region = context.expose("data", block.span(), Access::read_write);

    const Partner user(connecting());
    user.connect(context.address());
    user.expose("source", {source_for_frozen_writer(memory, memory), owned.size, owned.contents});
    user.expose("sink", {memory, owned.size});
    user.process().run([](ChildState& state) {
      const RemoteRegion remote = state.peer.open("data");
      state.transfers.push_back(remote.read(0, state.blocks.at("sink").span()));
      state.transfers.push_back(remote.write(0, state.blocks.at("source").span()));
    });
    user.process().stop();
    const auto closing = std::async(std::launch::async, [&] { region.close(); });
    const bool closed = closing.wait_for(hang_timeout()) == std::future_status::ready;
    const Pattern poison = Pattern::fresh();
    block.fill(poison);
    user.process().resume();
    REQUIRE(closed);

    for (const std::size_t index : {0, 1}) {
      const Outcome outcome = OUTCOME(user.process().run(
          [](ChildState& state, std::size_t which) { state.transfers.at(which).wait(); }, index));
      CAPTURE(index, outcome);
      CHECK((outcome.succeeded() || outcome == ErrorCode::region_closed ||
             outcome == ErrorCode::disconnected));
      if (index == 0 && outcome.succeeded()) CHECK(user.compare("sink", owned.contents) == kSame);
    }
    std::this_thread::sleep_for(milliseconds(scaled(20, 200)));
    CHECK(block.compare(poison) == kSame);
  });
}

}  // namespace
}  // namespace yonder::test

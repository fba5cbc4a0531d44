// Connects, opens and atomics that return at once. A stopped owner keeps them pending.
#include <algorithm>
#include <future>

#include "support/suite.hpp"
#include "support/usage.hpp"

namespace yonder::test {
namespace {

TEST_CASE("Transfers and atomics can be started on a peer that is still connecting", "[futures]") {
  each_memory([](Memory memory) {
    const Partner owner;
    const BlockSpec owned{memory, 2 * kMiB};
    owner.expose("source", owned);
    owner.expose("target", {memory, owned.size});
    owner.expose("word", {Memory::host(), 8});
    const Context context(connecting());
    const Block sink(context, {memory, owned.size});
    const Pattern written = Pattern::fresh();
    const Block source(context, {memory, owned.size, written});

    owner.process().stop();
    const Future<Peer> connection = context.connect_async(owner.address());
    const Peer peer = connection.early();
    const Transfer read = peer.open_async("source").early().read(0, sink.span());
    const Transfer write = peer.open_async("target").early().write(0, source.span());
    const RemoteRegion word = peer.open_async("word").early();
    const Future<std::uint64_t> first = word.exchange_async(0, 5);
    const Future<std::uint64_t> second = word.fetch_add_async(0, 2);
    const Future<std::uint64_t> third = word.compare_exchange_async(0, 7, 1);
    const Future<std::vector<Descriptor>> listing = peer.list_async();
    const Transfer note = peer.notify("early");
    CHECK(connection.wait_for(std::chrono::milliseconds(5)) == Status::pending);
    CHECK(read.status() == Status::pending);
    CHECK_FALSE(peer.connected());
    CHECK(peer.address() == owner.address());

    owner.process().resume();
    for (const Transfer* transfer : {&read, &write, &note}) transfer->wait();
    CHECK(sink.compare(owned.contents) == kSame);
    CHECK(owner.compare("target", written) == kSame);
    CHECK(second.get() == 5);
    CHECK(third.get() == 7);
    CHECK(word.fetch_add(0, 0) == 1);
    CHECK(listing.get().size() == 3);
    CHECK(connection.get().connected());
  });
}

TEST_CASE("What was started early fails as its connect or open does", "[futures][errors]") {
  const Partner owner;
  owner.expose("data", {Memory::host(), 8}, Access::read);
  const Context context(connecting());
  const Buffer local = context.allocate(8);
  const auto read_early = [&](const Future<Peer>& connection, const char* name, int offset) {
    return connection.early().open_async(name).early().read(offset, local);
  };
  const std::string vacant = Context(listening()).address();
  const Future<Peer> refused = context.connect_async(vacant);
  CHECK(outcome_of(read_early(refused, "data", 0)) == ErrorCode::connection_refused);
  CHECK(OUTCOME(refused.early().identity()) == ErrorCode::connection_refused);
  CHECK(outcome_of(context.connect_async("no port")) == ErrorCode::invalid_argument);

  owner.process().stop();
  const Future<Peer> late = context.connect_async(owner.address(), std::chrono::milliseconds(20));
  CHECK(outcome_of(read_early(late, "data", 0)) == ErrorCode::timed_out);
  const Future<Peer> cancelled = context.connect_async(owner.address());
  const Transfer behind_cancelled = read_early(cancelled, "data", 0);
  cancelled.cancel();
  CHECK(outcome_of(cancelled) == ErrorCode::cancelled);
  CHECK(outcome_of(behind_cancelled) == ErrorCode::cancelled);

  const Future<Peer> good = context.connect_async(owner.address());
  const Transfer absent = read_early(good, "absent", 0);
  const Transfer outside = read_early(good, "data", 1);
  const Transfer denied = good.early().open_async("data").early().write(0, local);
  const Transfer whole = read_early(good, "data", 0);
  owner.process().resume();
  CHECK(outcome_of(absent) == ErrorCode::not_found);
  CHECK(outcome_of(outside) == ErrorCode::out_of_range);
  CHECK(outcome_of(denied) == ErrorCode::access_denied);
  CHECK(outcome_of(whole).succeeded());
}

TEST_CASE("Pending calls take no thread each, and end once", "[futures]") {
  Link link;
  const RemoteRegion word = link.share("word", {Memory::host(), 8});
  word.exchange(0, 0);
  const std::int64_t threads = Usage::now().threads;
  link.owner.process().stop();
  std::vector<Future<std::uint64_t>> additions;
  std::vector<Future<RemoteRegion>> opens;
  for (int i = 0; i < 200; ++i) {
    additions.push_back(word.fetch_add_async(0, 1));
    opens.push_back(link.peer.open_async("word"));
  }
  CHECK(Usage::now().threads <= threads);
  std::promise<bool> called;
  additions.back().on_end([&](const Error* error) { called.set_value(error == nullptr); });
  opens.front().cancel();
  CHECK(outcome_of(opens.front()) == ErrorCode::cancelled);
  link.owner.process().resume();
  CHECK(called.get_future().get());
  for (std::uint64_t i = 0; i < additions.size(); ++i) REQUIRE(additions[i].get() == i);
  CHECK(opens.back().get().size() == 8);

  link.owner.process().stop();
  const Future<std::vector<Descriptor>> orphan = link.peer.list_async();
  link.context = Context(connecting());
  CHECK(outcome_of(orphan) == ErrorCode::context_closed);
  link.owner.process().resume();
}

TEST_CASE("A peer's identity lasts as long as its context", "[futures]") {
  ContextOptions options = listening();
  std::optional<Context> owner(options);
  const Context user(connecting());
  const std::uint64_t first_life = owner->identity();
  for (int twice = 0; twice < 2; ++twice) {
    const Peer peer = user.connect(owner->address());
    CHECK(peer.identity() == first_life);
    peer.notify("").wait();
    CHECK(owner->receive(hang_timeout()).value().sender.identity() == user.identity());
  }
  options.listen = owner->address();
  owner.emplace(options);
  CHECK(user.connect(owner->address()).identity() != first_life);
}

}  // namespace
}  // namespace yonder::test

// The life of handles: status, callbacks, destruction, moves, counters and the cost of a call.
#include <array>
#include <atomic>
#include <future>
#include <thread>

#include "support/allocations.hpp"
#include "support/layout.hpp"
#include "support/suite.hpp"

namespace yonder::test {
namespace {

/// Counts the calls of callbacks, and lets a case wait for them.
class Endings {
 public:
  explicit Endings(int expected) : expected_(expected) {}

  Transfer::Callback callback() {
    return [this](const Error* error) {
      if (error != nullptr) last_error_ = static_cast<int>(error->code());
      if (++count_ == expected_) all_ended_.set_value();
    };
  }

  bool wait() {
    return all_ended_.get_future().wait_for(hang_timeout()) == std::future_status::ready;
  }
  [[nodiscard]] int count() const { return count_; }
  /// 0 if there was none.
  [[nodiscard]] int last_error() const { return last_error_; }

 private:
  int expected_;
  std::atomic<int> count_ = 0;
  std::atomic<int> last_error_ = 0;
  std::promise<void> all_ended_;
};

template <typename Handle>
Handle& emptied(Handle& handle) {
  const Handle taken = std::move(handle);
  return handle;  // NOLINT(bugprone-use-after-move)
}

TEST_CASE("A transfer reports its end without throwing", "[handles]") {
  const Link link;
  const BlockSpec owned{Memory::host(), kMiB};
  const RemoteRegion remote = link.share("data", owned);
  const Block local(link.context, {Memory::host(), owned.size});

  // Polling alone must see the end: no call of wait() drives this one.
  const Transfer good = remote.read(0, local.span());
  while (good.status() == Status::pending) std::this_thread::yield();
  CHECK(good.status() == Status::done);
  CHECK_FALSE(good.error().has_value());
  CHECK(local.compare(owned.contents) == kSame);
  good.cancel();
  CHECK(outcome_of(good).succeeded());

  const Transfer bad = remote.read(1, local.span());
  CHECK(bad.wait_for(hang_timeout()) == Status::failed);
  CHECK(bad.error().value_or(Error(ErrorCode::cancelled, "")).code() == ErrorCode::out_of_range);
  CHECK(outcome_of(bad) == ErrorCode::out_of_range);
  CHECK(outcome_of(bad) == ErrorCode::out_of_range);
}

TEST_CASE("Each callback runs once, detached or not", "[core][handles]") {
  each_memory([](Memory memory) {
    constexpr int kCount = 20;
    constexpr std::uint64_t kSlice = 1001;
    Endings endings(kCount);
    {
      const Link link;
      const BlockSpec owned{memory, kCount * kSlice};
      const RemoteRegion remote = link.share("data", owned);
      const Block local(link.context, {memory, owned.size});
      std::vector<Transfer> kept;
      for (std::uint64_t i = 0; i < kCount; ++i) {
        kept.push_back(remote.read(i * kSlice, local.subspan(i * kSlice, kSlice)));
        kept.back().on_end(endings.callback());
        if (i % 2 == 0) kept.back().detach();
      }
      REQUIRE(endings.wait());
      CHECK(local.compare(owned.contents) == kSame);
    }
    CHECK(endings.count() == kCount);
    CHECK(endings.last_error() == 0);
  });
}

TEST_CASE("A callback on an ended transfer runs at once, with its error", "[handles]") {
  const Link link;
  const RemoteRegion remote = link.share("data", {Memory::host(), 10});
  Bytes local(11);
  const Transfer transfer = remote.read(0, local);
  REQUIRE(transfer.wait_for(hang_timeout()) == Status::failed);
  Endings endings(1);
  transfer.on_end(endings.callback());
  CHECK(endings.count() == 1);
  CHECK(endings.last_error() == static_cast<int>(ErrorCode::out_of_range));
}

TEST_CASE("A callback may call Yonder, and may throw", "[handles]") {
  std::promise<std::string> verdict;
  const Link link;
  const BlockSpec owned{Memory::host(), 2 * kMiB};
  const RemoteRegion remote = link.share("data", owned);
  const Block local(link.context, {Memory::host(), owned.size});

  const Transfer throwing = remote.read(0, local.span());
  CHECK_NOTHROW(throwing.on_end([](const Error*) { throw std::runtime_error("on purpose"); }));
  CHECK(outcome_of(throwing).succeeded());

  const Transfer nesting = remote.read(0, local.span());
  nesting.on_end([&](const Error*) {
    verdict.set_value(read_and_compare(link.context, link.peer.open("data"), owned.contents));
  });
  std::future<std::string> result = verdict.get_future();
  REQUIRE(result.wait_for(hang_timeout()) == std::future_status::ready);
  CHECK(result.get() == kSame);
}

TEST_CASE("A detached transfer outlives every handle but the context", "[handles]") {
  each_memory([](Memory memory) {
    Endings endings(1);
    const Partner owner;
    const BlockSpec written{memory, scaled(4, 1) * kMiB};
    owner.expose("data", {memory, written.size});
    const Context context(connecting());
    {
      const Block local(context, written);
      Transfer transfer = context.connect(owner.address()).open("data").write(0, local.span());
      transfer.on_end(endings.callback());
      transfer.detach();
      CHECK(OUTCOME(transfer.wait()) == ErrorCode::invalid_argument);
    }
    REQUIRE(endings.wait());
    CHECK(endings.last_error() == 0);
    CHECK(owner.compare("data", written.contents) == kSame);
  });
}

TEST_CASE("A region keeps its Buffer's bytes", "[handles]") {
  each_memory([](Memory memory) {
    const Link link;
    const BlockSpec own{memory, 100'000};
    const Region region =
        link.context.expose("kept", Block(link.context, own).span(), Access::read);
    const Block likely_at_the_same_address(link.context, {memory, own.size});
    link.owner.accept();
    CHECK_NOTHROW(link.owner.read("kept", memory, own.contents));
  });
}

TEST_CASE("Handles are destroyed in any order", "[handles]") {
  each_memory([](Memory memory) {
    const Partner owner;
    const BlockSpec owned{memory, 200'000};
    owner.expose("data", owned);
    for (std::uint64_t round = 0; round < scaled(10, 3); ++round) {
      Bytes own(100);
      Endings endings(1);
      auto context = std::make_shared<Context>(connecting());
      auto peer = std::make_shared<Peer>(context->connect(owner.address()));
      auto remote = std::make_shared<RemoteRegion>(peer->open("data"));
      auto buffer = std::make_shared<Buffer>(context->allocate(owned.size, memory));
      auto region = std::make_shared<Region>(context->expose("copy", *buffer, Access::read));
      auto registration = std::make_shared<Registration>(context->register_memory(own));
      auto batch = std::make_shared<Batch>();
      auto transfer = std::make_shared<Transfer>(peer->read(batch->add(*remote, 0, *buffer)));
      transfer->on_end(endings.callback());

      std::array<std::shared_ptr<void>, 8> handles{
          std::move(context), std::move(peer),         std::move(remote), std::move(buffer),
          std::move(region),  std::move(registration), std::move(batch),  std::move(transfer)};
      const std::vector<std::uint64_t> order = shuffled_indices(handles.size(), next_seed());
      CAPTURE(order);
      for (const std::uint64_t index : order) handles[index].reset();
      REQUIRE(endings.wait());
      CHECK(endings.count() == 1);
    }
  });
}

TEST_CASE("Handles that outlive their context say so", "[handles]") {
  each_memory([](Memory memory) {
    Link link;
    const BlockSpec own{memory, 100};
    const RemoteRegion remote = link.share("data", {memory, own.size});
    const Block local(link.context, own);
    Region region = link.context.expose("own", local.span(), Access::read);
    emptied(link.context);

    CHECK_FALSE(link.peer.connected());
    CHECK(OUTCOME(link.peer.open("data")) == ErrorCode::context_closed);
    CHECK(outcome_of(remote.read(0, local.span())) == ErrorCode::context_closed);
    region.close();
    CHECK(local.compare(own.contents) == kSame);
  });
}

TEST_CASE("A moved-from handle throws", "[handles]") {
  constexpr ErrorCode kInvalid = ErrorCode::invalid_argument;
  Link link;
  RemoteRegion remote = link.share("data", {Memory::host(), 10});
  Buffer buffer = link.context.allocate(10);
  Region region = link.context.expose("own", buffer, Access::read);
  Transfer transfer = remote.read(0, buffer);

  CHECK(OUTCOME(emptied(transfer).wait()) == kInvalid);
  CHECK(OUTCOME(transfer.path()) == kInvalid);
  CHECK(OUTCOME(transfer.cancel()) == kInvalid);
  CHECK(OUTCOME(emptied(remote).read(0, buffer).wait()) == kInvalid);
  CHECK(OUTCOME(remote.size()) == kInvalid);
  CHECK(OUTCOME(Batch().add(remote, 0, buffer)) == kInvalid);
  CHECK(OUTCOME(emptied(region).descriptor()) == kInvalid);
  CHECK(OUTCOME(emptied(link.peer).list()) == kInvalid);
  CHECK(OUTCOME(emptied(link.context).allocate(1)) == kInvalid);
  CHECK(OUTCOME(link.context.address()) == kInvalid);
  CHECK(emptied(buffer).data() == nullptr);  // NOLINT(clang-analyzer-cplusplus.Move)
}

TEST_CASE("Assigning over a region closes it", "[handles]") {
  const Link link;
  Bytes memory(10);
  Region region = link.context.expose("first", memory, Access::read);
  region = link.context.expose("second", memory, Access::read);
  link.owner.accept();
  const auto listed = link.owner.process().run([](ChildState& state) { return state.peer.list(); });
  REQUIRE(listed.size() == 1);
  CHECK(listed[0].name == "second");
}

TEST_CASE("Two contexts in one process reach each other", "[handles]") {
  each_pairing([](Memory remote_memory, Memory local_memory) {
    const Context owner(listening());
    const Context reader(connecting());
    const BlockSpec owned{remote_memory, 100'001};
    const Block block(owner, owned);
    const Region region = owner.expose("data", block.span(), Access::read_write);
    const RemoteRegion remote = reader.connect(owner.address()).open("data");
    CHECK(read_and_compare(reader, remote, owned.contents, local_memory) == kSame);

    const BlockSpec written{local_memory, owned.size};
    remote.write(0, Block(reader, written).span()).wait();
    CHECK(block.compare(written.contents) == kSame);
  });
}

TEST_CASE("Counters add up what ended", "[handles]") {
  const Link link;
  const RemoteRegion remote = link.share("data", {Memory::host(), 1000});
  const Buffer local = link.context.allocate(1000);
  const Transfer first = remote.read(0, local);
  first.wait();
  remote.read(1, local.subspan(0, 999)).wait();
  CHECK(outcome_of(remote.read(1, local)) == ErrorCode::out_of_range);

  for (const Counters& counters : {link.peer.counters(), link.context.counters()}) {
    CHECK(counters.on(first.path().route).transfers == 2);
    CHECK(counters.on(first.path().route).bytes == 1999);
    CHECK(counters.failed == 1);
    CHECK(counters.max_latency.count() > 0);
    CHECK(counters.total_latency.count() > counters.max_latency.count());
  }
}

TEST_CASE("Posting and waiting allocate nothing once warm", "[handles][allocations]") {
  each_memory([](Memory memory) {
    if (!counts_allocations()) return skip("a sanitizer has taken operator new");
    // A waiting caller runs the provider's code too, and this one is written in C++.
    if (runs_on_strict()) return skip("the strict provider calls operator new");
    const Link link;
    const RemoteRegion remote = link.share("data", {memory, 256 * kKiB});
    const Block local(link.context, {memory, remote.size()});
    Batch batch;
    batch.add(remote, local.span(), Strided{{0, 0, 100}, 100, 200, 300});
    const auto allocations_in = [&](std::uint64_t rounds) {
      const std::uint64_t before = allocation_count();
      for (std::uint64_t round = 0; round < rounds; ++round) {
        remote.read(0, local.subspan(0, 8)).wait();
        remote.write(0, local.subspan(0, 8)).wait();
        remote.read(0, local.span()).wait();
        remote.write(0, local.span()).wait();
        link.peer.read(batch).wait();
        link.peer.write(batch).wait();
      }
      return allocation_count() - before;
    };
    // The first calls fill the pools, which also shows that the library's calls are counted.
    CHECK(allocations_in(scaled(30, 10)) > 0);
    CHECK(allocations_in(scaled(30, 10)) == 0);
  });
}

}  // namespace
}  // namespace yonder::test

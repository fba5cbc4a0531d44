// Many transfers, peers and threads at once.
#include <algorithm>
#include <array>

#include "support/suite.hpp"
#include "support/threads.hpp"

namespace yonder::test {
namespace {

/// Posts one transfer for each slice, and only then waits.
template <typename Post>
void in_slices(std::uint64_t count, std::uint64_t slice, Post post) {
  std::vector<Transfer> transfers;
  transfers.reserve(count);
  for (std::uint64_t i = 0; i < count; ++i) transfers.push_back(post(i * slice));
  for (const Transfer& transfer : transfers) transfer.wait();
}

void check_in_flight(Memory remote_memory, Memory local_memory, std::uint64_t count,
                     std::uint64_t slice) {
  const Link link;
  const BlockSpec owned{remote_memory, count * slice};
  const RemoteRegion remote = link.share("data", owned);
  const Block local(link.context, {local_memory, owned.size});
  in_slices(count, slice, [&](auto at) { return remote.read(at, local.subspan(at, slice)); });
  CHECK(local.compare(owned.contents) == kSame);

  const Pattern written = Pattern::fresh();
  local.fill(written);
  in_slices(count, slice, [&](auto at) { return remote.write(at, local.subspan(at, slice)); });
  CHECK(link.owner.compare("data", written) == kSame);
}

/// Each process reads the other's "source" and writes the other's "inbox", all at once.
void check_both_ways(const Link& link, Memory memory, std::uint64_t size) {
  const BlockSpec ours{memory, size};
  const BlockSpec theirs{memory, size};
  const Block exposed(link.context, ours);
  const Block inbox(link.context, {memory, size});
  const Region source = link.context.expose("source", exposed.span(), Access::read);
  const Region sink = link.context.expose("inbox", inbox.span(), Access::write);
  const RemoteRegion remote_source = link.share("source", theirs);
  const RemoteRegion remote_inbox = link.share("inbox", {memory, size});
  const Block copy(link.context, {memory, size});
  link.owner.accept();
  link.owner.expose("copy", {memory, size});

  link.owner.process().start([](ChildState& state) {
    const Transfer read = state.peer.open("source").read(0, state.blocks.at("copy").span());
    const Transfer write = state.peer.open("inbox").write(0, state.blocks.at("source").span());
    read.wait();
    write.wait();
  });
  const Transfer read = remote_source.read(0, copy.span());
  const Transfer write = remote_inbox.write(0, exposed.span());
  read.wait();
  write.wait();
  link.owner.process().finish();

  CHECK(copy.compare(theirs.contents) == kSame);
  CHECK(OrderedByPeer(inbox)->compare(theirs.contents) == kSame);
  CHECK(link.owner.compare("copy", ours.contents) == kSame);
  CHECK(link.owner.compare("inbox", ours.contents) == kSame);
}

ContextOptions with_staging_limit(ContextOptions options, std::uint64_t limit) {
  options.staging_limit = limit;
  return options;
}

TEST_CASE("Several transfers are in flight at once", "[core][concurrency]") {
  each_memory([](Memory memory) { check_in_flight(memory, memory, 24, 3001); });
}

TEST_CASE("More transfers are in flight than any queue holds", "[concurrency]") {
  each_pairing(
      [](Memory remote, Memory local) { check_in_flight(remote, local, scaled(1500, 450), 101); });
}

TEST_CASE("Many large transfers are in flight at once", "[concurrency]") {
  each_memory([](Memory memory) { check_in_flight(memory, memory, scaled(40, 8), 300'001); });
}

TEST_CASE("Many peers use one owner at once", "[concurrency]") {
  each_memory([](Memory memory) {
    constexpr std::uint64_t kSlice = 50'001;
    const std::uint64_t count = scaled(12, 4);
    const Partner owner;
    const BlockSpec owned{memory, count * kSlice};
    owner.expose("data", owned);
    const std::array<Context, 2> contexts{Context(connecting()), Context(connecting())};
    const Pattern written = Pattern::fresh();

    const std::string verdict = on_threads(count, [&](std::uint64_t index) {
      const Context& context = contexts[index % contexts.size()];
      const RemoteRegion remote = context.connect(owner.address()).open("data");
      const std::uint64_t offset = index * kSlice;
      const Block local(context, {memory, kSlice});
      remote.read(offset, local.span()).wait();
      std::string read = local.compare(owned.contents.from(offset));
      local.fill(written.from(offset));
      remote.write(offset, local.span()).wait();
      return read;
    });
    CHECK(verdict == kSame);
    CHECK(owner.compare("data", written) == kSame);
  });
}

TEST_CASE("One context uses several owners at once", "[concurrency]") {
  each_memory([](Memory memory) {
    const std::array<Partner, 2> owners;
    const Context context(connecting());
    const std::array specs{BlockSpec{memory, kMiB + 1}, BlockSpec{memory, kMiB + 1}};
    // The same name and size, so that a mix-up of the two would pass every other check.
    for (std::size_t i = 0; i < owners.size(); ++i) owners[i].expose("data", specs[i]);
    const std::string verdict = on_threads(owners.size(), [&](std::uint64_t i) {
      const RemoteRegion remote = context.connect(owners[i].address()).open("data");
      return read_and_compare(context, remote, specs[i].contents, memory);
    });
    CHECK(verdict == kSame);
  });
}

TEST_CASE("Many threads share one peer", "[concurrency]") {
  each_pairing([](Memory remote_memory, Memory local_memory) {
    constexpr std::uint64_t kThreads = 6;
    constexpr std::uint64_t kSlice = 40'003;
    const Link link;
    const RemoteRegion shared = link.share("data", {remote_memory, kThreads * kSlice});

    const std::string verdict = on_threads(kThreads, [&](std::uint64_t index) -> std::string {
      const Origin origin = index % 2 == 0 ? Origin::buffer : Origin::caller;
      const Block local(link.context, {local_memory, kSlice, Pattern::fresh(), origin});
      const RemoteRegion own = link.peer.open("data");
      for (std::uint64_t round = 0; round < scaled(12, 3); ++round) {
        const Pattern written = Pattern::fresh();
        local.fill(written);
        shared.write(index * kSlice, local.span()).wait();
        local.fill(Pattern::fresh());
        own.read(index * kSlice, local.span()).wait();
        if (std::string read = local.compare(written); read != kSame) return read;
      }
      return kSame;
    });
    CHECK(verdict == kSame);
  });
}

TEST_CASE("Many threads wait for one transfer", "[concurrency]") {
  const Link link;
  const BlockSpec owned{Memory::host(), scaled(8, 1) * kMiB};
  const RemoteRegion remote = link.share("data", owned);
  const Block local(link.context, {Memory::host(), owned.size});
  const Transfer transfer = remote.read(0, local.span());
  const std::string verdict = on_threads(4, [&](std::uint64_t) {
    transfer.wait();
    return local.compare(owned.contents);
  });
  CHECK(verdict == kSame);
}

TEST_CASE("Both ends are owner and reader over one connection", "[core][concurrency]") {
  each_memory([](Memory memory) { check_both_ways(Link(), memory, 50'001); });
}

TEST_CASE("Both ends stage at once through little memory", "[concurrency]") {
  each_device([](Memory memory) {
    constexpr std::uint64_t kLimit = 4 * kMiB;
    const Link link(with_staging_limit(listening(), kLimit),
                    with_staging_limit(connecting(), kLimit));
    check_both_ways(link, memory, scaled(12, 5) * kMiB + 1);
    CHECK(link.context.staging_bytes() <= kLimit);
    CHECK(link.owner.staging_bytes() <= kLimit);
  });
}

TEST_CASE("Staging memory stays within its limit", "[concurrency]") {
  each_device([](Memory memory) {
    const std::uint64_t limit = scaled(8, 4) * kMiB;
    const Link link(with_staging_limit(listening(), limit),
                    with_staging_limit(connecting(), limit));
    CHECK(link.context.staging_bytes() == 0);
    const BlockSpec owned{memory, 3 * limit};
    const RemoteRegion remote = link.share("data", owned);
    const Block local(link.context, {memory, owned.size});

    const Transfer transfer = remote.read(0, local.span());
    std::uint64_t own_peak = 0;
    std::uint64_t owner_peak = 0;
    for (bool pending = true; pending;) {
      pending = transfer.wait_for(std::chrono::milliseconds(1)) == Status::pending;
      own_peak = std::max(own_peak, link.context.staging_bytes());
      owner_peak = std::max(owner_peak, link.owner.staging_bytes());
    }
    transfer.wait();
    CHECK(local.compare(owned.contents) == kSame);
    CHECK(own_peak <= limit);
    CHECK(owner_peak <= limit);
    if (transfer.path().initiator == Route::staged) CHECK(own_peak > 0);
    if (transfer.path().owner == Route::staged) CHECK(owner_peak > 0);
  });
}

}  // namespace
}  // namespace yonder::test

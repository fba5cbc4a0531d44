#include <algorithm>
#include <cstring>
#include <deque>
#include <numeric>

#include "support/suite.hpp"

namespace yonder::test {
namespace {

using Words = std::vector<std::uint64_t>;

TEST_CASE("Atomics give the old value, and change one word", "[core][atomics]") {
  const Link link;
  for (const Origin origin : {Origin::buffer, Origin::caller}) {
    const BlockSpec owned{Memory::host(), 24, Pattern::fresh(), origin};
    const std::string name = std::to_string(owned.contents.seed);
    const RemoteRegion remote = link.share(name, owned);
    Bytes expected = owned.contents.bytes(owned.size);
    std::uint64_t first = 0;
    std::memcpy(&first, &expected[16], sizeof first);

    CHECK(remote.exchange(16, UINT64_MAX) == first);
    CHECK(remote.fetch_add(16, 6) == UINT64_MAX);
    CHECK(remote.compare_exchange(16, 4, 100) == 5);
    CHECK(remote.compare_exchange(16, 5, 0) == 5);
    std::fill_n(&expected[16], sizeof first, std::byte{0});
    CHECK(compare(link.owner.bytes(name), expected) == kSame);
  }
}

TEST_CASE("A bad atomic is refused alike for peer and owner", "[atomics][errors]") {
  const Context owner(listening());
  const Context user(connecting());
  const Peer peer = user.connect(owner.address());
  const auto check = [&](const BlockSpec& spec, Access access, std::uint64_t offset,
                         ErrorCode code) {
    const Block block(owner, spec);
    const Region region = owner.expose("", block.span(), access);
    const RemoteRegion remote = peer.open(region.descriptor());
    CHECK(OUTCOME(remote.fetch_add(offset, 1)) == code);
    CHECK(OUTCOME(region.exchange(offset, 1)) == code);
    CHECK(block.compare(spec.contents) == kSame);
  };
  each_memory([&](Memory memory) {
    if (memory != Memory::host())
      return check({memory, 64}, Access::read_write, 0, ErrorCode::unsupported);
    check({memory, 64}, Access::read, 0, ErrorCode::access_denied);
    check({memory, 64}, Access::write, 0, ErrorCode::access_denied);
    check({memory, 63}, Access::read_write, 56, ErrorCode::out_of_range);
    check({memory, 64}, Access::read_write, UINT64_MAX - 7, ErrorCode::out_of_range);
    check({memory, 64}, Access::read_write, 4, ErrorCode::invalid_argument);
    check({.size = 64, .misalignment = 1}, Access::read_write, 0, ErrorCode::invalid_argument);

    Words word{7};
    Region region = owner.expose("word", word, Access::read_write);
    const RemoteRegion remote = peer.open("word");
    CHECK(region.compare_exchange(0, 7, 8) == 7);
    region.close();
    CHECK(OUTCOME(remote.fetch_add(0, 1)) == ErrorCode::region_closed);
    CHECK(OUTCOME(region.fetch_add(0, 1)) == ErrorCode::region_closed);
    CHECK(word[0] == 8);
  });
}

TEST_CASE("Eight processes and the owner add to one counter", "[atomics]") {
  const Context owner(with_local(listening(), true));
  const Buffer counter = owner.allocate(sizeof(std::uint64_t));
  const Region region = owner.expose("counter", counter, Access::read_write);
  region.exchange(0, 0);

  const std::uint64_t additions = scaled(1000, 20);
  std::deque<Partner> adders;
  for (std::uint64_t i = 0; i < scaled(8, 2); ++i) {
    adders.emplace_back(with_local(connecting(), i % 2 == 0)).connect(owner.address());
  }
  for (const Partner& adder : adders) {
    adder.process().start(
        [](ChildState& state, std::uint64_t count) {
          const RemoteRegion remote = state.peer.open("counter");
          Words seen(count);
          for (std::uint64_t& old : seen) old = remote.fetch_add(0, 1);
          return seen;
        },
        additions);
  }
  // The owner adds once for each addition that it sees, so that it is at work throughout.
  Words seen;
  const auto deadline = std::chrono::steady_clock::now() + 4 * hang_timeout();
  while (std::chrono::steady_clock::now() < deadline) {
    const std::uint64_t theirs = region.fetch_add(0, 0) - seen.size();
    if (seen.size() < theirs) seen.push_back(region.fetch_add(0, 1));
    if (theirs >= adders.size() * additions) break;
    sched_yield();
  }
  for (const Partner& adder : adders) {
    const auto theirs = adder.process().finish<Words>();
    seen.insert(seen.end(), theirs.begin(), theirs.end());
  }
  CHECK(seen.size() > adders.size() * additions);
  CHECK(region.fetch_add(0, 0) == seen.size());
  Words each_once(seen.size());
  std::iota(each_once.begin(), each_once.end(), 0);
  std::ranges::sort(seen);
  CHECK((seen == each_once));
}

}  // namespace
}  // namespace yonder::test

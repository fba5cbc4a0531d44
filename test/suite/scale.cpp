// Many peers, regions and connections, and what they cost. YONDER_TEST_SCALE=full gives the counts
// that docs/performance.md reports.
#include <sys/resource.h>

#include <array>
#include <iostream>
#include <thread>
#include <utility>

#include "support/allocations.hpp"
#include "support/providers.hpp"
#include "support/suite.hpp"
#include "support/usage.hpp"

namespace yonder::test {
namespace {

using std::chrono::milliseconds;
using Clock = std::chrono::steady_clock;

std::uint64_t count(std::uint64_t full, std::uint64_t usual, std::uint64_t slow) {
  return variable("YONDER_TEST_SCALE") == "full" ? full : scaled(usual, slow);
}

/// Since the last lap.
std::string lap(Clock::time_point& start) {
  const Clock::time_point before = std::exchange(start, Clock::now());
  return std::to_string((start - before) / milliseconds(1)) + " ms";
}

Usage usage_of(const Partner& partner) {
  return partner.process().run([](ChildState&) { return Usage::now(); });
}

/// A new process, so that its figures owe nothing to earlier cases.
std::unique_ptr<Child> roomy_child() {
  // malloc counts the freed blocks in its per-thread caches as still in use.
  auto child = child_with({{"GLIBC_TUNABLES", "glibc.malloc.tcache_count=0"}});
  child->run([](ChildState&) {
    rlimit files{};
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  });
  return child;
}

/// Each peer has a context of its own, and all are connected before any reads.
std::string read_as_crowd(const std::string& address, std::uint64_t size, Pattern contents,
                          std::vector<Context>& contexts, std::vector<RemoteRegion>& remotes) {
  constexpr std::uint64_t kShare = 256 * kKiB;
  std::vector<Block> blocks;
  for (std::uint64_t i = 0; i < size; ++i) {
    remotes.push_back(contexts.emplace_back(connecting()).connect(address).open("data"));
    blocks.emplace_back(contexts.back(), BlockSpec{Memory::host(), kShare});
  }
  std::vector<Transfer> transfers;
  transfers.reserve(size);
  for (std::uint64_t i = 0; i < size; ++i)
    transfers.push_back(remotes[i].read(i, blocks[i].span()));
  for (std::uint64_t i = 0; i < size; ++i) {
    transfers[i].wait();
    std::string verdict = blocks[i].compare(contents.from(i));
    if (verdict != kSame) return verdict;
  }
  return kSame;
}

TEST_CASE("A crowd of peers reads from one owner", "[scale]") {
  const std::uint64_t peers = count(256, 16, 3);
  const Partner owner(roomy_child());
  const Partner crowd(roomy_child(), connecting());
  const BlockSpec owned{Memory::host(), kMiB};
  owner.expose("data", owned);

  Clock::time_point start = Clock::now();
  const std::string verdict = crowd.process().run(
      [](ChildState& state, const std::string& address, std::uint64_t size, Pattern contents) {
        return read_as_crowd(address, size, contents, state.contexts, state.remotes);
      },
      owner.address(), peers, owned.contents);
  CHECK(verdict == kSame);
  std::cout << peers << " peers connected and read in " << lap(start) << "; the owner has "
            << usage_of(owner) << '\n';
}

TEST_CASE("A great many regions are exposed, listed, opened and read", "[scale]") {
  constexpr std::uint64_t kSize = 64;
  const std::uint64_t regions = count(100'000, 5000, 300);
  const Link link;
  const BlockSpec owned{Memory::host(), regions * kSize};
  link.owner.expose("", owned);
  std::vector<std::string> names;
  names.reserve(regions);
  // Of one length, so that their order is the list's.
  for (std::uint64_t i = 0; i < regions; ++i) names.push_back(std::to_string(1'000'000 + i));

  const Usage before = usage_of(link.owner);
  Clock::time_point start = Clock::now();
  link.owner.process().run(
      [](ChildState& state, const std::vector<std::string>& all) {
        for (std::uint64_t i = 0; i < all.size(); ++i) {
          const Span memory = state.blocks.at("").subspan(i * kSize, kSize);
          state.regions[all[i]] = state.context->expose(all[i], memory, Access::read);
        }
      },
      names);
  std::cout << regions << " regions: exposed in " << lap(start);

  std::vector<std::string> listed;
  for (const Descriptor& descriptor : link.peer.list()) listed.push_back(descriptor.name);
  std::cout << ", listed in " << lap(start);
  const std::vector<RemoteRegion> remotes = link.peer.open_all(names);
  std::cout << ", opened in " << lap(start);

  const Block local(link.context, {Memory::host(), owned.size});
  Batch batch;
  for (std::uint64_t i = 0; i < regions; ++i) {
    batch.add(remotes.at(i), 0, local.subspan(i * kSize, kSize));
  }
  link.peer.read(batch).wait();
  std::cout << ", read in " << lap(start);
  const std::int64_t heap = usage_of(link.owner).heap_bytes - before.heap_bytes;
  link.owner.process().run([](ChildState& state) {
    for (auto& [name, region] : state.regions) region.begin_close();
    state.regions.clear();
  });
  std::cout << ", closed in " << lap(start) << "; the owner's heap grew by " << heap / 1024
            << " KiB\n";

  // In parentheses, so that a failure does not print every name.
  CHECK((listed == names));
  CHECK(local.compare(owned.contents) == kSame);
  CHECK(link.peer.list().empty());
}

void cycle(const Partner& reader, const Partner& owner, Pattern contents, std::uint64_t cycles) {
  for (std::uint64_t i = 0; i < cycles; ++i) {
    if (i % 1000 == 0) attribute_to({kNoMemory});  // Progress: this is no hang.
    reader.connect(owner.address());
    reader.read("data", Memory::host(), contents);
    reader.process().run([](ChildState& state) { state.peer = {}; });
  }
}

/// The bytes by which the heap may grow in each cycle.
std::uint64_t heap_allowance(const Partner& partner) {
  // This is half of the smallest block that malloc gives out, so one lost in each cycle shows.
  std::uint64_t allowance = 16;
  // libfabric keeps the name of each shm endpoint until the process ends.
  if (variable("FI_PROVIDER") == "shm") allowance += 288;
  // In libfabric 2.x, sockets loses three names for each connection that it accepts.
  if (variable("FI_PROVIDER") == "sockets" && libfabric_release(partner.process())[0] != '1') {
    allowance += 96;
  }
  return allowance;
}

/// What has grown in every round so far. A pool may grow in one round, but a leak shows in all.
/// Each figure is judged alone, because they move up and down independently.
struct Growth {
  void add_round(const Usage& first, const Usage& last, std::uint64_t allowance) {
    threads &= last.threads > first.threads;
    descriptors &= last.descriptors > first.descriptors;
    heap &= last.heap_bytes - first.heap_bytes >= static_cast<std::int64_t>(allowance);
    resident &= last.resident_bytes - first.resident_bytes >= static_cast<std::int64_t>(8 * kMiB);
  }
  [[nodiscard]] bool leaks() const { return threads || descriptors || heap || resident; }

  bool threads = true;
  bool descriptors = true;
  bool heap = counts_allocations();
  bool resident = counts_allocations();
};

/// Waits until the last connection has been taken down, which is when the figures stop changing.
Usage settled_usage_of(const Partner& partner) {
  Usage last = usage_of(partner);
  REQUIRE(eventually([&] {
    std::this_thread::sleep_for(milliseconds(scaled(50, 500)));
    const Usage before = std::exchange(last, usage_of(partner));
    return last.heap_bytes == before.heap_bytes && last.descriptors == before.descriptors;
  }));
  return last;
}

TEST_CASE("Connecting, reading and closing again and again leaks nothing", "[scale]") {
  const std::uint64_t cycles = count(10'000, 50, 50);
  const Partner owner(roomy_child());
  const Partner reader(roomy_child(), connecting());
  const BlockSpec owned{Memory::host(), 64 * kKiB};
  owner.expose("data", owned);
  // The owner remembers its last 64 peers for accept().
  cycle(reader, owner, owned.contents, 70);

  const std::uint64_t allowance = heap_allowance(owner) * cycles;
  std::array<Growth, 2> growth;
  // Each round is compared with the end of the last, because idle executor threads end in between.
  std::array before{settled_usage_of(owner), settled_usage_of(reader)};
  for (int round = 0; round < 5 && (growth[0].leaks() || growth[1].leaks()); ++round) {
    Clock::time_point start = Clock::now();
    cycle(reader, owner, owned.contents, cycles);
    std::cout << cycles << " cycles took " << lap(start) << '\n';
    for (const std::size_t side : {0, 1}) {
      const Usage& first = before.at(side);
      const Usage last = settled_usage_of(side == 0 ? owner : reader);
      std::cout << (side == 0 ? "  owner: " : "  reader: ") << first << "\n    then " << last
                << '\n';
      growth.at(side).add_round(first, last, allowance);
      before.at(side) = last;
    }
  }
  CHECK_FALSE(growth[0].leaks());
  CHECK_FALSE(growth[1].leaks());
  if (!counts_allocations()) skip("memory is not judged: a sanitizer holds on to what is freed");
}

TEST_CASE("Idle peers stay connected past peer_timeout, and their threads sleep", "[scale][idle]") {
  ContextOptions options = listening();
  options.peer_timeout = milliseconds(count(10'000, 2000, 10'000));
  options.lanes = 3;
  const Partner owner(options);
  const BlockSpec owned{Memory::host(), 4 * kMiB};
  owner.expose("data", owned);
  std::vector<std::unique_ptr<Partner>> readers;
  while (readers.size() < 2) {
    const Partner& reader = *readers.emplace_back(std::make_unique<Partner>(options));
    reader.connect(owner.address());
    reader.read("data", Memory::host(), owned.contents);
  }

  // Only heartbeats keep a connection open through a rest of this length.
  const Duration rest = options.peer_timeout * 6 / 5;
  std::this_thread::sleep_for(rest / 6);
  const std::array before{usage_of(owner), usage_of(*readers.front())};
  std::this_thread::sleep_for(rest);
  const std::array after{usage_of(owner), usage_of(*readers.front())};
  const auto percent = [&](std::size_t side) {
    return 100.0 * (after.at(side).processor_time - before.at(side).processor_time) / rest;
  };
  std::cout << "idle for " << rest / milliseconds(1) << " ms, in percent of one core: owner "
            << percent(0) << ", reader " << percent(1) << '\n';
  // A thread that spins gets far more than this even on a busy machine, and one that sleeps far
  // less.
  CHECK(percent(0) < 10);
  CHECK(percent(1) < 10);
  for (const auto& reader : readers) {
    CHECK_NOTHROW(reader->read("data", Memory::host(), owned.contents));
  }
}

}  // namespace
}  // namespace yonder::test

// Writers whose ranges overlap, checked against a model, while the owner or the network misbehaves.
//
// The far writer reaches the owner over a rail. The near writer shares the owner's namespace, so it
// never loses a packet. Each write fills its range with a byte value of its own.
#include <algorithm>
#include <array>
#include <cstring>
#include <iostream>
#include <random>
#include <set>
#include <thread>

#include "support/providers.hpp"
#include "support/rails.hpp"
#include "support/suite.hpp"

namespace yonder::test {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

constexpr std::uint64_t kRegionSize = 3 * kMiB;
/// A writer overwrites its source with this as soon as the write has ended.
constexpr std::byte kReused{0xff};

void set_all(Span memory, std::byte value) {
  const Bytes bytes(memory.size(), value);
  copy(memory, bytes);
}

struct Write {
  bool far = true;
  std::size_t connection = 0;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  Memory source{};
  Duration timeout = hang_timeout();
};

/// What the region may hold after some writes. Time is the order of begin() and end() calls.
class WriteModel {
 public:
  /// Returns the write's byte value. The region starts with zeroes.
  std::uint8_t begin(const Write& write) {
    records_.push_back({write.offset, write.offset + write.size, ++time_});
    return static_cast<std::uint8_t>(records_.size() - 1);
  }

  void end(std::uint8_t value, bool succeeded) {
    records_.at(value).ended = ++time_;
    records_.at(value).succeeded = succeeded;
  }

  /// A byte may hold a write's value unless a write that began after its end has succeeded there.
  [[nodiscard]] std::string verdict(const Bytes& region) const {
    std::set<std::uint64_t> edges;
    for (const Record& record : records_) edges.insert({record.from, record.to});
    for (auto edge = edges.begin(); std::next(edge) != edges.end(); ++edge) {
      const std::array<bool, 256> allowed = allowed_at(*edge);
      const auto end = region.begin() + static_cast<std::ptrdiff_t>(*std::next(edge));
      for (auto at = region.begin() + static_cast<std::ptrdiff_t>(*edge); at != end;) {
        if (!allowed.at(std::to_integer<std::size_t>(*at))) {
          return "byte " + std::to_string(at - region.begin()) + " holds the value of write " +
                 std::to_string(std::to_integer<int>(*at));
        }
        const bool is_uniform = std::memcmp(&*at, &*at + 1, end - at - 1) == 0;
        at = is_uniform ? end : std::find_if(at, end, [&](std::byte next) { return next != *at; });
      }
    }
    return kSame;
  }

 private:
  struct Record {
    std::uint64_t from = 0;
    std::uint64_t to = 0;
    unsigned began = 0;
    unsigned ended = 0;
    bool succeeded = true;
  };

  [[nodiscard]] std::array<bool, 256> allowed_at(std::uint64_t offset) const {
    const auto covers = [&](const Record& write) {
      return write.from <= offset && offset < write.to;
    };
    std::array<bool, 256> allowed{};
    for (std::size_t value = 0; value < records_.size(); ++value) {
      allowed.at(value) =
          covers(records_[value]) && std::ranges::none_of(records_, [&](const Record& later) {
            return covers(later) && later.succeeded && later.began > records_[value].ended;
          });
    }
    return allowed;
  }

  std::vector<Record> records_{{0, kRegionSize}};
  unsigned time_ = 0;
};

/// An owner and the two writers, and the writes since the last begin_round().
class WriterScene {
 public:
  explicit WriterScene(std::array<std::unique_ptr<Child>, 3> children)
      : owner(std::move(children[0]), options(1, true)),
        far(std::move(children[1]), options(1, false)),
        near(std::move(children[2]), options(1, false)) {}

  void begin_round(Memory memory, unsigned lanes, std::size_t connections) {
    model_ = {};
    writes_.clear();
    owner.restart(options(lanes, true));
    owner.process().run(
        [](ChildState& state, Memory kind) {
          const Buffer& region =
              state.buffers.emplace_back(state.context->allocate(kRegionSize, kind));
          set_all(region, std::byte{0});
          state.regions["data"] = state.context->expose("data", region, Access::read_write);
        },
        memory);
    for (Partner* writer : {&far, &near}) {
      writer->restart(options(lanes, false));
      writer->process().run(
          [](ChildState& state, const std::string& address, std::size_t count) {
            while (state.remotes.size() < count) {
              state.peer = state.context->connect(address);
              state.remotes.push_back(state.peer.open("data"));
              // The bytes of the next write then go out at once.
              const std::array<std::byte, 1> zero{};
              state.remotes.back().write(0, zero).wait();
            }
          },
          owner.address(), connections);
    }
  }

  /// Returns the write's value.
  std::uint8_t start(const Write& write) {
    const std::uint8_t value = model_.begin(write);
    const std::size_t index = process_of(write).run(
        [](ChildState& state, const Write& wanted, std::uint8_t byte) {
          const Buffer& source =
              state.buffers.emplace_back(state.context->allocate(wanted.size, wanted.source));
          set_all(source, std::byte{byte});
          state.transfers.push_back(state.remotes.at(wanted.connection)
                                        .write(wanted.offset, source, {.timeout = wanted.timeout}));
          return state.transfers.size() - 1;
        },
        write, value);
    writes_.emplace_back(write, index);
    return value;
  }

  Outcome finish(std::uint8_t value, bool cancel = false) {
    const auto& [write, index] = writes_.at(value - 1);
    Outcome outcome = process_of(write).run(
        [](ChildState& state, std::size_t which, bool cancelled) {
          if (cancelled) state.transfers.at(which).cancel();
          Outcome end = outcome_of(state.transfers.at(which));
          set_all(state.buffers.at(which), kReused);
          return end;
        },
        index, cancel);
    model_.end(value, outcome.succeeded());
    return outcome;
  }

  [[nodiscard]] std::string verdict() const {
    return model_.verdict(owner.process().run([](ChildState& state) {
      Bytes bytes(kRegionSize);
      copy(bytes, state.buffers.front());
      return bytes;
    }));
  }

  Partner owner;
  Partner far;
  Partner near;

 private:
  static ContextOptions options(unsigned lanes, bool listens) {
    ContextOptions options = connecting();
    options.insecure = true;
    options.lanes = lanes;
    options.peer_timeout = std::chrono::hours(1);
    options.listen = listens ? std::string(kFirstRailHost) + ":0" : "";
    return options;
  }

  [[nodiscard]] Child& process_of(const Write& write) const {
    return (write.far ? far : near).process();
  }

  WriteModel model_;
  std::vector<std::pair<Write, std::size_t>> writes_;
};

/// YONDER_TEST_WRITERS names the provider, which is tcp by default.
void with_writers(const std::function<void(WriterScene&)>& body) {
  if (is_slow()) return skip("the emulated machine has no veth driver");
  const std::string named = variable("YONDER_TEST_WRITERS");
  const std::string provider = named.empty() ? "tcp" : named;
  const auto start = [&] { return provider == "strict" ? strict_child({}) : child_on(provider); };
  std::array children{start(), start(), start()};
  if (const std::string why_not = lay_rails(*children[0], *children[1]); !why_not.empty()) {
    return skip("no rails between network namespaces: " + why_not);
  }
  join_network(*children[2], *children[0]);
  WriterScene scene(std::move(children));
  body(scene);
}

enum class Trouble : std::uint8_t {
  none,
  frozen_owner,
  slow_owner,
  outage,
  slow_link,
  frozen_writer
};

/// Starts or ends the trouble. Returns false if this machine cannot make it.
bool set_trouble(const WriterScene& scene, Trouble trouble, bool on) {
  Child& owner = scene.owner.process();
  Child& far = scene.far.process();
  if (trouble == Trouble::frozen_owner) on ? owner.stop() : owner.resume();
  if (trouble == Trouble::frozen_writer) on ? far.stop() : far.resume();
  if (trouble == Trouble::outage) lose_packets(owner, far, on);
  for (int i = 0; trouble == Trouble::slow_owner && i < 3; ++i) {
    owner.stop();
    std::this_thread::sleep_for(milliseconds(10));
    owner.resume();
    std::this_thread::sleep_for(microseconds(200));
  }
  return trouble != Trouble::slow_link || limit_rate(far, on ? 200 : 0);
}

// Each of several connections has a try, because the order in which an owner reads them is chance.
TEST_CASE("A write that has failed never undoes a later one", "[writers][own-providers]") {
  with_writers([](WriterScene& scene) {
    constexpr std::size_t kTries = 8;
    for (const Trouble trouble : {Trouble::frozen_owner, Trouble::outage}) {
      CAPTURE(trouble);
      scene.begin_round(Memory::host(), 1, 2 * kTries);
      const auto nth = [](std::size_t i) {
        return Write{.connection = 2 * i + i / 2 % 2, .offset = i * 4096, .size = 4096};
      };
      std::vector<std::uint8_t> writes;
      for (std::size_t i = 0; i < kTries; ++i) scene.finish(scene.start(nth(i)));
      set_trouble(scene, trouble, true);
      for (std::size_t i = 0; i < kTries; ++i) {
        Write doomed = nth(i);
        doomed.timeout = milliseconds(10);
        writes.push_back(scene.start(doomed));
      }
      for (const std::uint8_t write : std::exchange(writes, {})) {
        CHECK(scene.finish(write) == ErrorCode::timed_out);
      }
      for (std::size_t i = 0; i < kTries; ++i) {
        Write later = nth(i);
        later.far = i % 2 == 0;
        later.connection ^= 1U;
        writes.push_back(scene.start(later));
      }
      set_trouble(scene, trouble, false);
      for (const std::uint8_t write : writes) CHECK(scene.finish(write).succeeded());
      // A socket that was still sending would try again within this time.
      std::this_thread::sleep_for(milliseconds(trouble == Trouble::outage ? 1200 : 50));
      CHECK(scene.verdict() == kSame);
    }
  });
}

/// Runs `body` for each kind of device memory, with a far writer whose rail is very slow.
void with_staged_region(const std::function<void(WriterScene&)>& body) {
  each_device([&](Memory memory) {
    with_writers([&](WriterScene& scene) {
      scene.begin_round(memory, 1, 1);
      if (!limit_rate(scene.far.process(), 4)) return skip("this machine cannot limit a rate");
      body(scene);
    });
  });
}

/// Starts a staged write that crawls over the rail, and returns once the owner has leased a slot.
std::uint8_t start_slow_staged_write(WriterScene& scene, Duration timeout) {
  const std::uint64_t before = bytes_received(scene.owner.process(), rail_names().front());
  const std::uint8_t write = scene.start({.size = 512 * kKiB, .timeout = timeout});
  while (bytes_received(scene.owner.process(), rail_names().front()) < before + 32 * kKiB) {
    std::this_thread::sleep_for(milliseconds(1));
  }
  return write;
}

TEST_CASE("A commit that TCP resends after an outage never undoes a later write",
          "[writers][own-providers]") {
  with_staged_region([](WriterScene& scene) {
    Child& far = scene.far.process();
    const std::string port = scene.owner.address().substr(scene.owner.address().rfind(':') + 1);
    const std::uint8_t doomed = start_slow_staged_write(scene, milliseconds(1000));
    if (!lose_packets_to(far, port, true)) return skip("this machine cannot route by port");
    CHECK(scene.finish(doomed) == ErrorCode::timed_out);
    CHECK(scene.finish(scene.start({.far = false, .size = 4096})).succeeded());
    REQUIRE(lose_packets_to(far, port, false));
    // This write's messages follow the commit on the same socket.
    CHECK(scene.finish(scene.start({.offset = kMiB, .size = 1})).succeeded());
    CHECK(scene.verdict() == kSame);
  });
}

TEST_CASE("A slow staged write succeeds beside a writer that keeps asking for permits",
          "[writers][own-providers]") {
  with_staged_region([](WriterScene& scene) {
    const std::uint8_t slow = start_slow_staged_write(scene, hang_timeout());
    for (int i = 0; i < 40; ++i) {
      CHECK(scene.finish(scene.start({.far = false, .offset = kMiB, .size = 64})).succeeded());
      std::this_thread::sleep_for(milliseconds(30));
    }
    CHECK(scene.finish(slow).succeeded());
    CHECK(scene.verdict() == kSame);
  });
}

/// Returns how many writes failed.
int play_writers(WriterScene& scene, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto coin = [&] { return random() % 2 == 0; };
  const auto memory = [&] { return memories().at(random() % memories().size()); };
  const auto random_write = [&](bool far) {
    const std::uint64_t size = 1 + (random() % kRegionSize >> random() % 3 * 5);
    const std::uint64_t room = std::min(kRegionSize - size, size);
    return Write{far, random() % 2, random() % (room + 1), size, memory()};
  };
  const auto trouble = static_cast<Trouble>(seed % 6);
  const bool is_silent = trouble == Trouble::frozen_owner || trouble == Trouble::outage;
  const bool strikes_first = coin() && trouble != Trouble::frozen_writer;
  const bool disconnects = random() % 4 == 0;
  scene.begin_round(memory(), coin() ? 1 : 3, 2);

  bool is_troubled = strikes_first && set_trouble(scene, trouble, true);
  std::vector<std::uint8_t> patient{scene.start(random_write(coin()))};
  std::vector<std::uint8_t> doomed;
  for (std::uint64_t count = 1 + random() % 2; doomed.size() < count;) {
    Write write = random_write(true);
    write.timeout = microseconds(1 + (random() % 20'000 >> random() % 8));
    doomed.push_back(scene.start(write));
  }
  is_troubled = strikes_first ? is_troubled : set_trouble(scene, trouble, true);
  if (trouble == Trouble::frozen_writer) {
    REQUIRE(scene.finish(scene.start(random_write(false))).succeeded());
    is_troubled = !set_trouble(scene, trouble, false);
  }
  if (disconnects) scene.far.process().run([](ChildState& state) { state.peer.disconnect(); });

  int failures = 0;
  const auto finish = [&](std::uint8_t write, bool may_end_early) {
    const Outcome outcome = scene.finish(write, may_end_early && !is_silent && coin());
    CAPTURE(outcome);
    failures += outcome.succeeded() ? 0 : 1;
    REQUIRE(
        (outcome.succeeded() || (disconnects && outcome == ErrorCode::disconnected) ||
         (may_end_early && (outcome == ErrorCode::timed_out || outcome == ErrorCode::cancelled))));
  };
  for (const std::uint8_t write : doomed) finish(write, true);
  for (const bool far : {true, false}) patient.push_back(scene.start(random_write(far)));
  if (is_troubled) set_trouble(scene, trouble, false);
  for (const std::uint8_t write : patient) finish(write, false);
  std::this_thread::sleep_for(milliseconds(is_silent ? 50 : 3));
  REQUIRE(scene.verdict() == kSame);
  return failures;
}

TEST_CASE("Overlapping writers lose no write beside slow peers and cut links",
          "[writers][writer-chaos][own-providers]") {
  with_writers([](WriterScene& scene) {
    const std::string wanted = variable("YONDER_TEST_ROUNDS");
    const std::uint64_t rounds = wanted.empty() ? 6 : std::stoull(wanted);
    int failures = 0;
    for (std::uint64_t seed = first_seed(); seed != first_seed() + rounds; ++seed) {
      restart_watchdog();
      INFO("YONDER_TEST_SEED=" << seed << " YONDER_TEST_ROUNDS=1");
      REQUIRE_NOTHROW(failures += play_writers(scene, seed));
    }
    std::cout << rounds << " rounds, in which faults ended " << failures << " writes\n";
  });
}

}  // namespace
}  // namespace yonder::test

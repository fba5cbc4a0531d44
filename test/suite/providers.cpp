// Choosing a provider, and living with one. libfabric reads its environment once, so a case that
// is tagged [own-providers] starts children with providers of its choice, whatever this run's is.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "support/providers.hpp"
#include "support/suite.hpp"

namespace yonder::test {
namespace {

ContextOptions with_provider(ContextOptions options, const std::string& provider) {
  options.provider = provider;
  return options;
}

struct ProviderPaths {
  Path read;
  Path write;
};

/// Connects, and reads and writes a region.
ProviderPaths exchange(const Partner& initiator, const Partner& owner,
                       Memory memory = Memory::host()) {
  const BlockSpec owned{memory, 300'001};
  const std::string name = std::to_string(owned.contents.seed);
  owner.expose(name, owned);
  initiator.connect(owner.address());
  const Pattern written = Pattern::fresh();
  ProviderPaths paths{initiator.read(name, memory, owned.contents),
                      initiator.write(name, memory, written)};
  CHECK(owner.compare(name, written) == kSame);
  return paths;
}

std::string agreed(const Partner& initiator, const Partner& owner) {
  return exchange(initiator, owner).read.provider;
}

constexpr std::array kSignals{SIGINT, SIGTERM, SIGSEGV, SIGBUS, SIGPIPE, SIGUSR1, SIGILL, SIGABRT};
volatile std::sig_atomic_t last_signal = 0;
volatile std::sig_atomic_t last_handler = 0;

template <int Number>
void handle_signal(int signal) {
  last_signal = signal;
  last_handler = Number;
}

template <int Number>
void install_handlers(Child& child) {
  child.run([](ChildState&) {
    for (const int signal : kSignals) std::signal(signal, handle_signal<Number>);
  });
}

/// The handler and flags of every signal, and whether the main thread blocks it.
std::vector<std::string> dispositions(Child& child) {
  return child.run([](ChildState&) {
    std::vector<std::string> all;
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    for (int signal = 1; signal <= SIGSYS; ++signal) {
      struct sigaction action {};
      sigaction(signal, nullptr, &action);
      const int flags = action.sa_flags & (SA_SIGINFO | SA_RESETHAND | SA_RESTART | SA_ONSTACK);
      all.push_back(std::to_string(reinterpret_cast<std::uintptr_t>(action.sa_handler)) + "/" +
                    std::to_string(flags) + "/" + std::to_string(sigismember(&blocked, signal)));
    }
    return all;
  });
}

/// The number of the handler that each signal reaches.
std::vector<int> raise_all(Child& child) {
  return child.run([](ChildState&) {
    std::vector<int> handlers;
    for (const int signal : kSignals) {
      last_signal = 0;
      std::raise(signal);
      handlers.push_back(last_signal == signal ? last_handler : 0);
    }
    return handlers;
  });
}

TEST_CASE("The connection uses the provider that was named", "[core][providers]") {
  const std::string named = variable("FI_PROVIDER");
  if (named.find_first_of("^,") != std::string::npos) return skip("several providers are named");
  const Link link;
  const std::string& provider = link.peer.provider();
  CAPTURE(provider);
  CHECK_FALSE(provider.empty());
  CHECK(provider.starts_with(named));
}

TEST_CASE("Signal dispositions are left as they were", "[providers][signals]") {
  auto child = child_with({});
  const std::vector<std::string> before = dispositions(*child);
  Partner newcomer(std::move(child));
  exchange(newcomer, Partner(), memories().back());
  CHECK(dispositions(newcomer.process()) == before);
  newcomer.restart(listening());
  CHECK(dispositions(newcomer.process()) == before);
}

TEST_CASE("The application's signal handlers keep working", "[providers][signals]") {
  auto child = child_with({});
  install_handlers<1>(*child);
  Partner guest(std::move(child));
  const Partner other;
  exchange(guest, other);
  CHECK(raise_all(guest.process()) == std::vector(kSignals.size(), 1));
  // shm's own handler would have removed the segment that a new peer needs.
  exchange(other, guest);

  install_handlers<2>(guest.process());
  exchange(guest, other);
  CHECK(raise_all(guest.process()) == std::vector(kSignals.size(), 2));
  guest.restart(listening());
  exchange(other, guest);
  CHECK(raise_all(guest.process()) == std::vector(kSignals.size(), 2));
}

TEST_CASE("A clean exit leaves nothing in /dev/shm", "[providers]") {
  const Partner owner(child_with({}));
  const Partner reader(child_with({}));
  exchange(reader, owner, memories().back());
  std::set<std::string> segments = owner.process().segments();
  segments.merge(reader.process().segments());
  if (variable("FI_PROVIDER") == "shm") CHECK_FALSE(segments.empty());

  // Both still hold their connection and regions.
  CHECK(owner.process().exit() == 0);
  CHECK(reader.process().exit() == 0);
  for (const std::string& segment : segments) {
    CAPTURE(segment);
    CHECK(access(segment.c_str(), F_OK) != 0);
  }
}

TEST_CASE("FI_PROVIDER is honoured in all its spellings", "[providers][own-providers]") {
  if (is_slow()) return skip(kTooSlow);
  if (!libfabric_offers({{"FI_PROVIDER", "sockets"}})) return skip("libfabric has no sockets");
  const Partner open_minded(child_on(""));
  const std::array<std::array<const char*, 2>, 4> spellings{{{"TCP", "tcp"},
                                                             {"sockets", "sockets"},
                                                             {"sockets,tcp", "tcp"},
                                                             {"tcp;ofi_rxm", "tcp;ofi_rxm"}}};
  for (const auto& spelling : spellings) {
    CAPTURE(spelling[0]);
    const Partner particular(child_on(spelling[0]));
    CHECK(agreed(particular, open_minded) == spelling[1]);
    CHECK(agreed(open_minded, particular) == spelling[1]);
  }

  const Partner anything_else(child_on("^sockets"));
  CHECK(agreed(anything_else, open_minded) != "sockets");
  const Partner only_sockets(child_on("sockets"));
  CHECK(OUTCOME(anything_else.connect(only_sockets.address())) == ErrorCode::no_provider);

  const Outcome unknown = OUTCOME(Partner(child_on("semaphore")).connect(open_minded.address()));
  CAPTURE(unknown);
  CHECK(unknown == ErrorCode::no_provider);
  CHECK(unknown.mentions("semaphore"));
}

TEST_CASE("Peers agree on a provider, or list what each has", "[providers][own-providers]") {
  if (is_slow()) return skip(kTooSlow);
  if (!libfabric_offers({{"FI_PROVIDER", "sockets"}})) return skip("libfabric has no sockets");
  Partner first(child_on(""), with_provider(listening(), "sockets"));
  Partner second(child_on(""), with_provider(listening(), "tcp"));
  const Outcome outcome = OUTCOME(second.connect(first.address()));
  CAPTURE(outcome);
  CHECK(outcome == ErrorCode::no_provider);
  CHECK(outcome.mentions("tcp"));
  CHECK(outcome.mentions("sockets"));

  second.restart(listening());
  CHECK(agreed(second, first) == "sockets");
  CHECK(agreed(first, second) == "sockets");
  first.restart(with_provider(listening(), "sockets,tcp"));
  CHECK(agreed(second, first) == "tcp");
  second.restart(with_provider(listening(), "^tcp"));
  CHECK(agreed(second, first) == "sockets");
}

TEST_CASE("Two releases of libfabric work together, or say why not",
          "[providers][own-providers][versions]") {
  const std::string other = variable("YONDER_TEST_OTHER_LIBFABRIC");
  if (other.empty()) return skip("YONDER_TEST_OTHER_LIBFABRIC names no second libfabric");
  const Environment other_library{{"LD_LIBRARY_PATH", other + ":" + variable("LD_LIBRARY_PATH")}};
  each_memory([&](Memory memory) {
    const Partner usual(child_on("tcp"));
    const Partner different(child_on("tcp", other_library));
    CHECK(exchange(usual, different, memory).read.provider == "tcp");
    CHECK(exchange(different, usual, memory).read.provider == "tcp");
    REQUIRE(libfabric_release(usual.process()) != libfabric_release(different.process()));
    if (memory != Memory::host()) return;

    const Partner usual_shm(child_on("shm"));
    const Partner different_shm(child_on("shm", other_library));
    for (const Outcome& outcome : {OUTCOME(usual_shm.connect(different_shm.address())),
                                   OUTCOME(different_shm.connect(usual_shm.address()))}) {
      CAPTURE(outcome);
      CHECK(outcome == ErrorCode::no_provider);
      CHECK(outcome.mentions("shm"));
      CHECK(outcome.mentions(libfabric_release(usual.process())));
      CHECK(outcome.mentions(libfabric_release(different.process())));
    }
  });
}

TEST_CASE("Each side goes direct if its registration works, and else says why not",
          "[providers][own-providers][strict]") {
  each_memory_of(Memory::Kind::sim, [](Memory sim) {
    if (is_slow()) return skip(kTooSlow);
    const Partner able(strict_child({}));
    const Partner unable(strict_child({{"FI_STRICT_FAIL_MR_DEVICE", "1"}}));
    const auto check = [&](const Partner& initiator, const Partner& owner, Route initiator_route,
                           Route owner_route) {
      const ProviderPaths paths = exchange(initiator, owner, sim);
      for (const Path& path : {paths.read, paths.write}) {
        CAPTURE(path);
        CHECK(path.initiator == initiator_route);
        CHECK(path.owner == owner_route);
        CHECK(path.route == std::max(initiator_route, owner_route));
        CHECK(path.reason.empty() == (path.route == Route::direct));
      }
    };
    check(Partner(strict_child({})), able, Route::direct, Route::direct);
    check(able, unable, Route::direct, Route::staged);
    check(unable, able, Route::staged, Route::direct);
  });
}

TEST_CASE("A buffer that the NIC refuses bounces through a GPU slot that it takes",
          "[providers][own-providers][strict]") {
  each_memory_of(Memory::Kind::sim, [](Memory sim) {
    if (is_slow()) return skip(kTooSlow);
    // Slots are then smaller than the buffers, and can be registered.
    ContextOptions small_slots = listening();
    small_slots.staging_limit = kMiB;
    for (const char* profile : {"verbs", "efa", "cxi"}) {
      const Partner able(strict_child({{"FI_STRICT_PROFILE", profile}}), small_slots);
      const Partner picky(
          strict_child({{"FI_STRICT_PROFILE", profile}, {"FI_STRICT_FAIL_MR_OVER", "256k"}}),
          small_slots);
      for (const bool owner_is_picky : {false, true}) {
        const ProviderPaths paths =
            owner_is_picky ? exchange(able, picky, sim) : exchange(picky, able, sim);
        for (const Path& path : {paths.read, paths.write}) {
          CAPTURE(profile, owner_is_picky, path);
          CHECK(path.owner == (owner_is_picky ? Route::bounced : Route::direct));
          CHECK(path.initiator == (owner_is_picky ? Route::direct : Route::bounced));
          CHECK(path.reason.find("cannot register") != std::string::npos);
        }
      }
    }
  });
}

TEST_CASE("Host memory that cannot be registered is staged", "[providers][own-providers][strict]") {
  if (is_slow()) return skip(kTooSlow);
  ContextOptions small_slots = listening();
  small_slots.staging_limit = 8 * kMiB;
  const Partner owner(strict_child({{"FI_STRICT_FAIL_MR_OVER", "8m"}}), small_slots);
  const Partner reader(strict_child({{"FI_STRICT_FAIL_MR_OVER", "8m"}}), small_slots);
  const BlockSpec owned{Memory::host(), 9 * kMiB};
  owner.expose("data", owned);
  reader.connect(owner.address());
  const Path path = reader.read("data", Memory::host(), owned.contents);
  CHECK(path.route == Route::staged);
  CHECK_FALSE(path.reason.empty());
}

TEST_CASE("A step whose operation fails is posted again on a new endpoint",
          "[providers][own-providers][strict]") {
  if (is_slow()) return skip(kTooSlow);
  for (const char* profile : {"verbs", "efa"}) {
    CAPTURE(profile);
    const Partner owner(strict_child({{"FI_STRICT_PROFILE", profile}}));
    const Partner reader(
        strict_child({{"FI_STRICT_PROFILE", profile}, {"FI_STRICT_FAIL_RMA_NTH", "5"}}));
    const BlockSpec owned{Memory::host(), 1000};
    owner.expose("data", owned);
    reader.connect(owner.address());
    for (int round = 0; round < 6; ++round) {
      CHECK_NOTHROW(reader.read("data", Memory::host(), owned.contents));
    }
  }
}

TEST_CASE("An owner outlives an endpoint that cannot be enabled",
          "[providers][own-providers][rdma]") {
  if (variable("YONDER_TEST_PLAIN_HOST").empty()) return skip("this needs the Soft-RoCE machine");
  // rxm then asks for a longer completion queue than Soft-RoCE has.
  const Environment many_peers{{"FI_UNIVERSE_SIZE", "1024"}};
  const Partner owner(child_on("verbs;ofi_rxm", many_peers));
  const Partner reader(child_on("verbs;ofi_rxm", many_peers));
  for (int round = 0; round < 2; ++round) {
    const Outcome outcome = OUTCOME(reader.connect(owner.address()));
    CAPTURE(outcome);
    CHECK(outcome.mentions("fi_enable"));
  }
}

TEST_CASE("Operations that keep failing end the connection", "[providers][own-providers][strict]") {
  if (is_slow()) return skip(kTooSlow);
  const Partner owner(strict_child({}));
  const Partner reader(strict_child({{"FI_STRICT_FAIL_RMA_RATE", "1"}}));
  const BlockSpec owned{Memory::host(), 1000};
  owner.expose("data", owned);
  reader.connect(owner.address());
  const Outcome outcome = OUTCOME(reader.read("data", Memory::host(), owned.contents));
  CHECK(outcome == ErrorCode::disconnected);
  CHECK(outcome.mentions("a read"));
  // That word is the provider's own.
  CHECK(outcome.mentions("injected"));
}

}  // namespace
}  // namespace yonder::test

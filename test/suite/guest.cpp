// Living in someone else's process: its signals, descriptors, children, limits and logs.
#include <dlfcn.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <sstream>
#include <thread>
#include <tuple>
#include <utility>

#include "support/providers.hpp"
#include "support/stream_jobs.hpp"
#include "support/strict.hpp"
#include "support/suite.hpp"
#include "support/usage.hpp"

namespace yonder::test {
namespace {

using std::chrono::milliseconds;

ContextOptions on_lanes() {
  ContextOptions options = listening();
  options.lanes = 3;
  return options;
}

/// Two other processes, after a read that was large enough to begin opening every lane.
struct Pair {
  Pair() {
    owner.expose("data", owned);
    user.connect(owner.address());
    read();
  }
  void read() const { user.read("data", Memory::host(), owned.contents); }
  void let_lanes_open() const {
    for (int i = 0; i < 10 && user.read("data", Memory::host(), owned.contents).lanes < 3; ++i) {
    }
  }

  BlockSpec owned{Memory::host(), 4 * kMiB};
  Partner owner{on_lanes()};
  Partner user{on_lanes()};
};

TEST_CASE("A peer that dies while it is sent to raises no SIGPIPE", "[guest]") {
  const Partner survivor(child_with({}), on_lanes());
  survivor.process().run([](ChildState&) { std::signal(SIGPIPE, SIG_DFL); });
  std::size_t streams = 0;
  for (std::uint64_t round = 0; round < scaled(3, 1); ++round) {
    const Partner doomed(on_lanes());
    doomed.connect(survivor.address());
    survivor.accept();
    // The survivor sends both its writes and its answers to reads.
    const Flow answers{.seed = next_seed(), .size = scaled(8, 1) * kMiB};
    const Flow writes{.seed = next_seed(), .size = answers.size, .write = true};
    add_target(survivor.process(), answers);
    add_stream(doomed.process(), answers);
    add_target(doomed.process(), writes);
    add_stream(survivor.process(), writes);
    doomed.process().kill();
    CHECK(join(survivor.process(), streams++) == ErrorCode::disconnected);
  }
}

TEST_CASE("No descriptor survives exec", "[guest][exec]") {
  const auto inheritable = [](Child& child) {
    return child.run([](ChildState&) { return inheritable_descriptors(); });
  };
  auto first = child_with({});
  auto second = child_with({});
  const std::vector<std::string> owner_had = inheritable(*first);
  const std::vector<std::string> user_had = inheritable(*second);

  const Partner owner(std::move(first), on_lanes());
  const Partner user(std::move(second), on_lanes());
  user.connect(owner.address());
  for (const Memory memory : {Memory::host(), Memory::sim()}) {
    const BlockSpec owned{memory, 4 * kMiB};
    owner.expose(to_string(memory), owned);
    user.read(to_string(memory), memory, owned.contents);
    user.write(to_string(memory), memory, owned.contents);
  }
  CHECK(inheritable(owner.process()) == owner_had);
  CHECK(inheritable(user.process()) == user_had);
}

TEST_CASE("A dead owner is noticed though a program that it started lives on", "[guest]") {
  const Link link;
  // The program reads its standard input, the child's command socket, until this case closes that.
  link.owner.process().run([](ChildState&) {
    std::string name = "cat";
    const std::array<char*, 2> arguments{name.data(), nullptr};
    pid_t started = 0;
    if (posix_spawnp(&started, "cat", nullptr, nullptr, arguments.data(), environ) != 0) {
      throw std::runtime_error("cat did not start");
    }
  });
  link.owner.process().kill();
  // Before peer_timeout could do it.
  CHECK(link.peer.wait_for_disconnect(hang_timeout() / 2));
  // `cat` holds the listener until its exec has finished.
  CHECK(eventually([&] {
    return OUTCOME(link.context.connect(link.owner.address())) == ErrorCode::connection_refused;
  }));
}

TEST_CASE("A forked child that exits leaves its parent whole", "[guest]") {
  const Pair pair;
  pair.user.expose("sink", {Memory::host(), pair.owned.size});
  pair.user.process().run([](ChildState& state) {
    state.remotes.push_back(state.peer.open("data"));
    state.transfers.push_back(state.remotes.back().read(0, state.blocks.at("sink").span()));
  });
  for (const Partner* parent : {&pair.user, &pair.owner}) {
    const int status = parent->process().run([](ChildState& state) {
      const pid_t forked = fork();
      if (forked == 0) {
        alarm(static_cast<unsigned>(hang_timeout() / std::chrono::seconds(1)));
        const bool refused = OUTCOME(state.context->allocate(1)) == ErrorCode::context_closed;
        { const ChildState dropped = std::exchange(state, {}); }
#ifdef YONDER_TEST_SANITIZED
        // What the parent's other threads hold would count as leaked.
        _exit(refused ? 0 : 1);
#else
        std::exit(refused ? 0 : 1);
#endif
      }
      int result = -1;
      waitpid(forked, &result, 0);
      return result;
    });
    CHECK(status == 0);
  }

  pair.user.process().run([](ChildState& state) { state.transfers.back().wait(); });
  CHECK(pair.user.compare("sink", pair.owned.contents) == kSame);
  CHECK_NOTHROW(pair.read());
  const Context newcomer(connecting());
  const RemoteRegion remote = newcomer.connect(pair.owner.address()).open("data");
  CHECK(read_and_compare(newcomer, remote, pair.owned.contents) == kSame);
}

void leave_descriptors(const Partner& partner, int spare) {
  partner.process().run([](ChildState&, int count) { hoard_descriptors(count); }, spare);
}

void restore_descriptors(const Partner& partner) {
  partner.process().run([](ChildState&) { release_descriptors(); });
}

Outcome connect_within(const Partner& user, const Partner& owner, Duration timeout) {
  return OUTCOME(user.process().run(
      [](ChildState& state, const std::string& address, Duration limit) {
        state.peer = state.context->connect(address, limit);
      },
      owner.address(), timeout));
}

TEST_CASE("Wherever connecting runs out of descriptors, the limit is named", "[guest][files]") {
  Pair pair;
  Outcome outcome{ErrorCode::out_of_resources, ""};
  for (int spare = 0; !outcome.succeeded() && spare < 64; ++spare) {
    pair.user.restart(connecting());
    leave_descriptors(pair.user, spare);
    outcome = connect_within(pair.user, pair.owner, hang_timeout());
    restore_descriptors(pair.user);
    CAPTURE(spare, outcome);
    if (spare == 0 || !outcome.succeeded()) {
      CHECK((outcome == ErrorCode::out_of_resources && outcome.mentions("ulimit -n")));
      pair.user.connect(pair.owner.address());
    }
    pair.read();
  }
  CHECK(outcome.succeeded());
}

TEST_CASE("A listener that ran out of descriptors recovers", "[guest][files]") {
  const Pair pair;
  pair.let_lanes_open();
  const Partner newcomer(connecting());
  for (int spare = 0; spare < 4; ++spare) {
    leave_descriptors(pair.owner, spare);
    const Outcome outcome = connect_within(newcomer, pair.owner, milliseconds(scaled(200, 2000)));
    CAPTURE(spare, outcome);
    CHECK_FALSE(outcome.succeeded());
    CHECK_NOTHROW(pair.read());
    restore_descriptors(pair.owner);
    newcomer.connect(pair.owner.address());
    CHECK_NOTHROW(newcomer.read("data", Memory::host(), pair.owned.contents));
  }
}

/// The strict provider refuses what verbs would under such a limit, which root is exempt from.
std::unique_ptr<Child> child_that_locks(const std::string& most) {
  auto child = child_with({{"FI_PROVIDER", "strict"},
                           {"FI_PROVIDER_PATH", executable_folder() + "/strict"},
                           {"FI_STRICT_PROFILE", "verbs"},
                           {"FI_STRICT_FAIL_MR_OVER", most},
                           {"YONDER_LOCAL", "off"}});
  child->run([](ChildState&) {
    const rlimit low{64 * kKiB, 64 * kKiB};
    setrlimit(RLIMIT_MEMLOCK, &low);
  });
  return child;
}

TEST_CASE("A low locked-memory limit is named", "[guest][own-providers][strict]") {
  if (is_slow()) return skip("starting many processes takes too long under emulation");
  const std::string remedy = "64 KiB, raise it with 'ulimit -l'";
  const Partner able(child_that_locks("1g"));
  const Partner cramped(child_that_locks("8m"));
  const Partner unable(child_that_locks("4k"));
  const BlockSpec owned{Memory::host(), 9 * kMiB};
  for (const Partner* owner : {&able, &cramped, &unable}) owner->expose("data", owned);

  const auto read = [&](const Partner& user, const Partner& owner) {
    user.connect(owner.address());
    return user.read("data", Memory::host(), owned.contents);
  };
  for (const Path& path : {read(cramped, able), read(able, cramped)}) {
    CAPTURE(path);
    CHECK(path.reason.find(remedy) != std::string::npos);
  }
  for (const Outcome& outcome : {OUTCOME(read(unable, able)), OUTCOME(read(able, unable))}) {
    CHECK(outcome == ErrorCode::out_of_resources);
    CAPTURE(outcome);
    CHECK(outcome.mentions(remedy));
  }
}

Counters::Traffic total(const Counters& counters) {
  Counters::Traffic sum;
  for (const Counters::Traffic& traffic : counters.by_route) {
    sum.transfers += traffic.transfers;
    sum.bytes += traffic.bytes;
  }
  return sum;
}

TEST_CASE("Each peer counts its own, and the context counts departed peers too", "[guest]") {
  const Link link;
  const RemoteRegion remote = link.share("data", {Memory::host(), 1000});
  const Buffer local = link.context.allocate(1000);
  remote.read(0, local).wait();
  {
    const Peer other = link.context.connect(link.owner.address());
    const RemoteRegion again = other.open("data");
    again.write(0, local.subspan(0, 30)).wait();
    other.read(Batch().add(again, local, Strided{{0, 0, 2}, 2, 10, 10})).wait();
    other.disconnect();
    CHECK(outcome_of(again.read(0, local)) == ErrorCode::disconnected);
    CHECK(total(other.counters()).transfers == 2);
    CHECK(total(other.counters()).bytes == 34);
    CHECK(other.counters().failed == 1);
  }
  CHECK(total(link.peer.counters()).bytes == 1000);
  CHECK(link.peer.counters().failed == 0);
  CHECK(total(link.context.counters()).transfers == 3);
  CHECK(total(link.context.counters()).bytes == 1034);
  CHECK(link.context.counters().failed == 1);
}

/// Gives an owner a peer, which is news, and a wrong token, which is a warning.
void make_news(ContextOptions options) {
  options.token = "the right token";
  const Context owner(options);
  ContextOptions visitor = connecting();
  visitor.log_level = LogLevel::off;
  visitor.token = "a wrong token";
  (void)OUTCOME(Context(visitor).connect(owner.address()));
  visitor.token = options.token;
  (void)Context(visitor).connect(owner.address()).list();
}

std::string standard_error_of(const std::function<void()>& action) {
  const int usual = dup(STDERR_FILENO);
  const int file = memfd_create("standard error", MFD_CLOEXEC);
  if (usual < 0 || file < 0) throw std::runtime_error("there is no descriptor left");
  dup2(file, STDERR_FILENO);
  const Outcome outcome = outcome_of(action);
  dup2(usual, STDERR_FILENO);
  std::string printed;
  std::getline(std::ifstream("/proc/self/fd/" + std::to_string(file)), printed, '\0');
  close(file);
  close(usual);
  if (!outcome.succeeded()) throw std::runtime_error(outcome.message);
  return printed;
}

/// What make_news prints with that YONDER_LOG. A callback's lines follow, each after "callback".
std::string log_of(Child& child, const std::string& level, bool with_callback) {
  return child.run(
      [](ChildState&, const std::string& value, bool callback) {
        setenv("YONDER_LOG", value.c_str(), 1);
        std::mutex mutex;
        std::ostringstream taken;
        ContextOptions options = listening();
        if (callback) {
          options.log = [&](LogLevel severity, std::string_view line) {
            const std::lock_guard lock(mutex);
            taken << (severity == LogLevel::warn ? "callback warn: " : "callback: ") << line
                  << '\n';
            throw std::runtime_error("a logger's failure must stay its own");
          };
        }
        const std::string printed = standard_error_of([&] { make_news(options); });
        return printed + taken.str();
      },
      level, with_callback);
}

TEST_CASE("YONDER_LOG sets the level, and a callback takes the lines", "[guest]") {
  Child child(Environment{{"FI_LOG_LEVEL", ""}});
  std::string log;
  const auto has = [&](const char* text) { return log.find(text) != std::string::npos; };
  const auto check = [&](const char* level, bool callback, const std::vector<const char*>& present,
                         const std::vector<const char*>& absent) {
    log = log_of(child, level, callback);
    CAPTURE(level, callback, log);
    CHECK(std::ranges::all_of(present, has));
    CHECK(std::ranges::none_of(absent, has));
  };
  CHECK(log_of(child, "", false).empty());
  CHECK(log_of(child, "off", true).empty());
  check("warn", false, {"yonder warn: turned away"}, {"yonder info"});
  check("INFO", false, {"yonder warn: turned away", "yonder info: connected with"}, {});
  check("", true, {"callback warn: turned away"}, {"connected with", "yonder warn"});
  check("debug", true, {"callback: connected with"}, {"yonder info", "right token", "wrong token"});
}

TEST_CASE("An empty FI_PROVIDER counts as unset", "[guest][own-providers]") {
  auto child = child_with({{"YONDER_LOCAL", ""}});
  child->run([](ChildState&) { setenv("FI_PROVIDER", "", 1); });
  const Partner user(std::move(child), connecting());
  const Partner owner(child_with({{"FI_PROVIDER", "tcp"}}));
  CHECK(user.connect(owner.address()) == "tcp");
}

TEST_CASE("Blanks in FI_PROVIDER do not count", "[guest][own-providers]") {
  const Partner user(child_on("sockets, tcp "), connecting());
  const Partner owner(child_on("tcp"));
  CHECK(user.connect(owner.address()) == "tcp");
}

/// What a first Context did to a process whose sysfs lists NICs of those kinds.
struct Footprint {
  Footprint(const std::vector<std::string>& nics, Environment settings, bool old_kernel = false) {
    namespace fs = std::filesystem;
    const fs::path root = fs::temp_directory_path() / ("yonder-sysfs-" + std::to_string(getpid()));
    for (const std::string& nic : nics) {
      const fs::path device = root / "class" / (nic == "cxi" ? nic : "infiniband") / nic / "device";
      fs::create_directories(device);
      fs::create_directory_symlink("../drivers/" + nic, device / "driver");
    }
    settings.insert({{"SYSFS_PATH", root}, {"FI_LOG_LEVEL", "info"}, {"FI_PROVIDER", ""}});
    Child child(settings);
    const auto variables = [&] {
      return child.run([](ChildState&) {
        std::vector<std::string> all;
        for (char** entry = environ; *entry != nullptr; ++entry) all.emplace_back(*entry);
        return all;
      });
    };
    const std::vector<std::string> before = variables();
    log = child.run(
        [](ChildState&, bool pretend) {
          if (pretend) personality(UNAME26);
          return standard_error_of([] { const Context context(listening()); });
        },
        old_kernel);
    std::ranges::copy_if(variables(), std::back_inserter(new_variables), [&](const auto& entry) {
      // libfabric's own providers set variables too.
      return std::ranges::count(before, entry) == 0 && !entry.starts_with("FI_HMEM_") &&
             (entry.starts_with("FI_") || entry.starts_with("CXI_"));
    });
    others_see_rxm_setting = child.run([](ChildState&) {
      return standard_error_of([] { discover_as_another_user(); }).find("use_srx=1") !=
             std::string::npos;
    });
    fs::remove_all(root);
  }

  /// libfabric logs each parameter that it reads.
  [[nodiscard]] bool has_read(const std::string& setting) const {
    return log.find(setting) != std::string::npos;
  }

  static void discover_as_another_user() {
    using GetInfo = int(std::uint32_t, const char*, const char*, std::uint64_t, void*, void**);
    static void* info = nullptr;
    reinterpret_cast<GetInfo*>(dlsym(RTLD_DEFAULT, "fi_getinfo"))((1 << 16) | 17, nullptr, nullptr,
                                                                  0, nullptr, &info);
  }

  std::string log;
  std::vector<std::string> new_variables;
  bool others_see_rxm_setting = false;
};

TEST_CASE("libfabric's cache is turned off only where verbs needs that", "[guest][own-providers]") {
  struct Host {
    std::vector<std::string> nics;
    Environment settings;
    bool turns_it_off;
  };
  for (const Host& host : std::vector<Host>{
           {{}, {}, false},
           {{"mlx5_core"}, {}, true},
           {{"mlx5_core"}, {{"FI_PROVIDER", "verbs;ofi_rxm,tcp"}}, true},
           {{"mlx5_core"}, {{"FI_PROVIDER", "tcp"}}, false},
           {{"mlx5_core"}, {{"FI_PROVIDER", "^verbs"}}, false},
           {{"mlx5_core"}, {{"YONDER_PROVIDER_SETTINGS", "off"}}, false},
           {{"mlx5_core"}, {{"FI_MR_CACHE_MONITOR", "userfaultfd"}}, false},
           {{"mlx5_core", "cxi"}, {}, false},
           {{"efa"}, {}, false},
       }) {
    CAPTURE(host.nics, host.settings);
    const Footprint footprint(host.nics, host.settings);
    CHECK(footprint.has_read("mr_cache_monitor=disabled") == host.turns_it_off);
    CHECK(footprint.new_variables.empty());
    CHECK(footprint.has_read("use_srx=1"));
    CHECK_FALSE(footprint.others_see_rxm_setting);
  }
}

TEST_CASE("A setting that weakens a promise is logged", "[guest][own-providers]") {
  const auto warns = [](const std::string& provider, const Environment& settings,
                        const char* text) {
    return log_of(*imitating(provider, settings), "warn", false).find(text) != std::string::npos;
  };
  const Environment uncached{{"FI_MR_CACHE_MAX_COUNT", "0"}};
  CHECK(warns("verbs", {}, "write to a read-only region"));
  CHECK_FALSE(warns("verbs", uncached, "write to a read-only region"));
  CHECK(warns("cxi", uncached, "GPU memory is staged"));
  CHECK_FALSE(warns("cxi", {}, "GPU memory is staged"));
}

TEST_CASE("A bad YONDER_PROVIDER_SETTINGS is refused by name", "[guest][errors]") {
  const Outcome outcome = OUTCOME(Partner(child_with({{"YONDER_PROVIDER_SETTINGS", "some"}})));
  CHECK(outcome == ErrorCode::invalid_argument);
  CHECK(outcome.mentions("YONDER_PROVIDER_SETTINGS is 'some'"));
}

TEST_CASE("cxi is made safe for forks only on an old kernel", "[guest][own-providers]") {
  using Variables = std::vector<std::string>;
  CHECK(Footprint({"cxi"}, {}, true).new_variables == Variables{"CXI_FORK_SAFE=1"});
  CHECK(Footprint({"efa"}, {}, true).new_variables.empty());
  CHECK(Footprint({"cxi"}, {{"YONDER_PROVIDER_SETTINGS", "off"}}, true).new_variables.empty());
}

TEST_CASE("A bad value in the environment is refused by name", "[guest][errors]") {
  Child child;
  const auto context_with = [&](const std::string& name, const std::string& value) {
    return child.run(
        [](ChildState&, const std::string& key, const std::string& text) {
          setenv(key.c_str(), text.c_str(), 1);
          Outcome outcome = OUTCOME(Context(connecting()));
          unsetenv(key.c_str());
          return outcome;
        },
        name, value);
  };
  const std::vector<std::pair<std::string, std::string>> bad{
      {"YONDER_LOG", "loud"},       {"YONDER_LOCAL", "maybe"},
      {"YONDER_INSECURE", "2"},     {"YONDER_LANES", "many"},
      {"YONDER_LANES", "-1"},       {"YONDER_LANES", "99999999999999999999"},
      {"YONDER_PACK_BELOW", "1.5"},
  };
  for (const auto& setting : bad) {
    const Outcome outcome = context_with(setting.first, setting.second);
    CAPTURE(setting.first, setting.second, outcome);
    CHECK(outcome == ErrorCode::invalid_argument);
    CHECK((outcome.mentions(setting.first) && outcome.mentions(setting.second)));
  }
  CHECK(context_with("YONDER_LANES", "17") == ErrorCode::limit_exceeded);
  CHECK(context_with("YONDER_LANES", "16").succeeded());
  const Outcome nic = context_with("YONDER_NICS", "no-such-nic");
  CHECK(nic == ErrorCode::invalid_argument);
  CHECK(nic.mentions("no-such-nic"));
}

}  // namespace
}  // namespace yonder::test

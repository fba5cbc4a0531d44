// The options' variables, their spellings, and their defaults.
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "support/providers.hpp"
#include "support/rails.hpp"
#include "support/suite.hpp"
#include "support/usage.hpp"

namespace {

/// If this is above 0, the process seems to have that many cores.
int pretended_cores = 0;

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved
extern "C" [[gnu::visibility("default")]] int sched_getaffinity(pid_t pid, std::size_t size,
                                                                cpu_set_t* cores) noexcept {
  std::memset(cores, 0, size);
  for (int core = 0; core < pretended_cores; ++core) CPU_SET_S(core, size, cores);
  return pretended_cores > 0 || syscall(SYS_sched_getaffinity, pid, size, cores) >= 0 ? 0 : -1;
}

namespace yonder::test {
namespace {

using Spellings = std::vector<std::pair<std::string, std::string>>;

ContextOptions on_loopback() { return {.listen = "127.0.0.1:0"}; }

/// Makes the child a context while that variable is set, and returns its address.
std::string start_with(Child& child, const std::string& name, const std::string& value,
                       const ContextOptions& options = on_loopback()) {
  return child.run(
      [](ChildState& state, const std::string& key, const std::string& text,
         const ContextOptions& chosen) {
        state.context.reset();
        setenv(key.c_str(), text.c_str(), 1);
        const std::shared_ptr<void> unset(nullptr, [&](void*) { unsetenv(key.c_str()); });
        state.context = std::make_unique<Context>(chosen);
        return state.context->address();
      },
      name, value, options);
}

TEST_CASE("A bad value is refused by its variable's name", "[options][own-providers]") {
  const std::map<std::string, std::vector<std::string>> bad{
      {"YONDER_LANES", {"many", "-1", "1.5"}},
      {"YONDER_PACK_BELOW", {"4 pages", "0.3"}},
      {"YONDER_STAGING_LIMIT", {"0", "64kB", "256MiBs", "99999999999GiB", "1,5G"}},
      {"YONDER_NOTIFICATION_LIMIT", {"0", "4294967296", "1e3"}},
      {"YONDER_TIMEOUT", {"0", "-5", "soon", "5 days", "1.2.3"}},
      {"YONDER_PEER_TIMEOUT", {"0ms"}},
      {"YONDER_CLOSE_TIMEOUT", {"."}},
      {"YONDER_DATA_PORTS", {"7487-7472", "7472-", "-7472", "0-5", "65536", "7472,7473", "1-2-3"}},
      {"YONDER_ADVERTISE",
       {"0.0.0.0", "[::]:80", "::", "host:port", "host:65536", ":80", "a b", "http://host"}},
      {"YONDER_REQUIRE_RDMA", {"maybe"}},
      {"YONDER_LOCAL_DIRECTORY", {"/dev/null", "/dev/null/absent"}}};
  Child child;
  for (const auto& [name, values] : bad) {
    for (const std::string& value : values) {
      const std::string& key = name;
      const Outcome outcome = OUTCOME(start_with(child, key, value, {}));
      CAPTURE(key, value, outcome);
      CHECK(outcome == ErrorCode::invalid_argument);
      CHECK(outcome.mentions(key));
    }
    // A manifest that leaves a value blank means the default.
    CHECK_NOTHROW(start_with(child, name, " ", {}));
  }
  CHECK(OUTCOME(Context({.data_ports = "some"})).mentions("the option data_ports"));
  CHECK(OUTCOME(Context({.advertise = "0.0.0.0"})).mentions("the option advertise"));
}

TEST_CASE("Times are taken as people type them", "[options][own-providers]") {
  const auto child = child_on("tcp");
  const auto timeout_with = [&](const std::string& value, const ContextOptions& options) {
    start_with(*child, "YONDER_TIMEOUT", value, options);
    return OUTCOME(child->run([](ChildState& state) { (void)state.context->accept(); })).message;
  };
  for (const std::string value :
       {"0.018", ".018s", " 18ms\n", "18 MS", "0.0003min", "0.000005 h"}) {
    CAPTURE(value);
    CHECK(timeout_with(value, on_loopback()).ends_with("within 0.018 s"));
  }
  ContextOptions own = on_loopback();
  own.timeout = std::chrono::milliseconds(7);
  CHECK(timeout_with("nonsense", own).ends_with("within 0.007 s"));
}

TEST_CASE("Sizes are taken as people type them", "[options][own-providers]") {
  const Partner owner(child_on("tcp"), on_loopback());
  const BlockSpec owned{Memory::host(), 4 * kMiB};
  owner.expose("data", owned);
  const Partner user(child_on("tcp"), {.staging_limit = 3 * kMiB / 2});
  const auto staging_for_a_read = [&] {
    user.connect(owner.address());
    return user.process().run([](ChildState& state) {
      // This takes one slot, whose size follows from the limit.
      const Buffer local = state.context->allocate(100, Memory::sim());
      state.peer.open("data").read(0, local).wait();
      return state.context->staging_bytes();
    });
  };
  const std::uint64_t expected = staging_for_a_read();
  for (const std::string value :
       {"1572864", "0x180000", " 1.5 MiB ", "1.5m", "1536Ki", "1572.864kB"}) {
    CAPTURE(value);
    start_with(user.process(), "YONDER_STAGING_LIMIT", value, {});
    CHECK(staging_for_a_read() == expected);
  }
  start_with(user.process(), "YONDER_STAGING_LIMIT", "", {});
  CHECK(staging_for_a_read() > expected);
}

TEST_CASE("The variables for notifications and silent peers take effect",
          "[options][own-providers]") {
  using std::chrono::milliseconds;
  const Partner owner(child_on("tcp"), {});
  const Partner user(child_on("tcp"), connecting());
  SECTION("YONDER_NOTIFICATION_LIMIT") {
    user.connect(start_with(owner.process(), "YONDER_NOTIFICATION_LIMIT", " 1 "));
    const Status second = user.process().run([](ChildState& state) {
      state.peer.notify("fits").wait();
      return state.transfers.emplace_back(state.peer.notify("waits")).wait_for(milliseconds(300));
    });
    CHECK(second == Status::pending);
  }
  SECTION("YONDER_PEER_TIMEOUT") {
    user.connect(start_with(owner.process(), "YONDER_PEER_TIMEOUT", "1.5"));
    owner.accept();
    user.process().stop();
    CHECK(owner.process().run(
        [](ChildState& state) { return state.peer.wait_for_disconnect(milliseconds(7000)); }));
  }
  SECTION("YONDER_CLOSE_TIMEOUT") {
    user.connect(start_with(owner.process(), "YONDER_CLOSE_TIMEOUT", "2500ms"));
    owner.expose("data", {Memory::host(), 100});
    user.process().run([](ChildState& state) { state.remotes.push_back(state.peer.open("data")); });
    user.process().stop();
    const auto start = std::chrono::steady_clock::now();
    owner.close("data");
    CHECK(std::chrono::steady_clock::now() - start >= milliseconds(2400));
  }
}

TEST_CASE("The address for peers is the advertised one", "[options][own-providers]") {
  const auto child = child_on("tcp");
  if (const std::string why_not = isolate(*child); !why_not.empty()) return skip(why_not);
  ContextOptions options{.listen = "127.0.0.1:7471"};
  for (const auto& [value, address] : Spellings{{"owner.test", "owner.test:7471"},
                                                {" owner.test : 80\n", "owner.test:80"},
                                                {"192.0.2.1:0", "192.0.2.1:7471"},
                                                {"2001:db8::1", "[2001:db8::1]:7471"},
                                                {"[2001:db8::1]", "[2001:db8::1]:7471"},
                                                {"[2001:db8::1]:80", "[2001:db8::1]:80"}}) {
    CHECK(start_with(*child, "YONDER_ADVERTISE", value, options) == address);
  }
  CHECK(start_with(*child, "YONDER_ADVERTISE", "owner.test", {}).empty());
  options.advertise = "option.test";
  CHECK(start_with(*child, "YONDER_ADVERTISE", "owner.test", options) == "option.test:7471");
}

struct Quota {
  const char* name;
  const char* groups;
  Spellings files;
  unsigned lanes;
};

TEST_CASE("The default number of lanes respects the CPU quota", "[options][own-providers]") {
  if (is_slow()) return skip(kTooSlow);
  const std::vector<Quota> quotas{
      {"none", "0::/pod\n", {{"pod/cpu.max", "max 100000\n"}}, 6},
      {"version 2", "0::/\n", {{"cpu.max", "350000 100000\n"}}, 2},
      {"less than a core", "0::/\n", {{"cpu.max", "5000 100000\n"}}, 1},
      {"version 2, nested",
       "0::/pod/box\n",
       {{"pod/cpu.max", "300000 50000\n"}, {"pod/box/cpu.max", "800000 100000\n"}},
       3},
      {"version 1, nested",
       "5:cpuset:/other\n4:cpu,cpuacct:/pod/box\n0::/\n",
       {{"cpu/cpu.cfs_quota_us", "-1\n"},
        {"cpu/cpu.cfs_period_us", "100000\n"},
        {"cpu/other/cpu.cfs_quota_us", "100000\n"},
        {"cpu/other/cpu.cfs_period_us", "100000\n"},
        {"cpu/pod/cpu.cfs_quota_us", "400000\n"},
        {"cpu/pod/cpu.cfs_period_us", "100000\n"}},
       2},
      {"version 1, mounted at the container's group",
       "4:cpu,cpuacct:/docker/1f\n",
       {{"cpu/cpu.cfs_quota_us", "600000\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}},
       3}};
  for (const Quota& quota : quotas) {
    CAPTURE(quota.name);
    auto first = child_on("tcp", {{"YONDER_LANES", "8"}});
    auto second = child_on("tcp", {{"YONDER_LANES", ""}});
    if (const std::string why_not = isolate(*second); !why_not.empty()) return skip(why_not);
    join_network(*first, *second);
    mount_empty(*second, "/sys/fs/cgroup");
    replace_file(*second, "/proc/self/cgroup", quota.groups);
    for (const auto& [path, text] : quota.files)
      replace_file(*second, "/sys/fs/cgroup/" + path, text);
    second->run([](ChildState&) { pretended_cores = 12; });

    const Partner owner(std::move(first), on_loopback());
    const Partner user(std::move(second), connecting());
    const BlockSpec owned{Memory::host(), 16 * kMiB};
    owner.expose("data", owned);
    user.connect(owner.address());
    const auto lanes = [&] { return user.read("data", Memory::host(), owned.contents).lanes; };
    CHECK(eventually([&] { return lanes() >= quota.lanes; }));
    CHECK(std::max({lanes(), lanes(), lanes()}) <= quota.lanes);
  }
}

}  // namespace
}  // namespace yonder::test

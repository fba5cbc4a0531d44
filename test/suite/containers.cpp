// Published ports, a small /dev/shm, and PID namespaces.
#include <sys/personality.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "support/loopback.hpp"
#include "support/providers.hpp"
#include "support/rails.hpp"
#include "support/suite.hpp"
#include "support/usage.hpp"

namespace yonder::test {
namespace {

constexpr const char* kNoVeth = "the emulated machine has no veth driver";
/// The second child has no route to this address.
constexpr const char* kPrivateHost = "198.51.100.1";

ContextOptions in_container(const std::string& listen, unsigned lanes = 1) {
  ContextOptions options = connecting();
  options.listen = listen;
  options.token = "secret";
  options.lanes = lanes;
  return options;
}

void publish(Child& forwarder, int port, int private_port) {
  forwarder.run(
      [](ChildState&, int from, int to) { forward_port(kFirstRailHost, from, kPrivateHost, to); },
      port, private_port);
}

/// Runs `body` with an owner that only the ports of a forwarder lead to, and a peer outside.
void behind_nat(const std::function<void(const Partner&, const Partner&, Child&)>& body) {
  if (is_slow()) return skip(kNoVeth);
  auto first = child_on(
      "tcp", {{"YONDER_DATA_PORTS", "7472 - 7487"}, {"YONDER_ADVERTISE", "192.0.2.1:17471"}});
  auto second = child_on("tcp");
  if (const std::string why_not = lay_rails(*first, *second); !why_not.empty())
    return skip(why_not);
  configure_network(*first, std::string("address add ") + kPrivateHost + "/32 dev rail1");
  Child forwarder;
  join_network(forwarder, *first);
  publish(forwarder, 17471, 7471);
  body(Partner(std::move(first), in_container(kPrivateHost + std::string(":7471"), 4)),
       Partner(std::move(second), in_container("", 4)), forwarder);
}

void check_names_closed_port(const Partner& owner, const Partner& user) {
  const auto start = std::chrono::steady_clock::now();
  const Outcome outcome = OUTCOME(user.connect(owner.address()));
  CAPTURE(outcome);
  CHECK(std::chrono::steady_clock::now() - start < std::chrono::seconds(5));
  CHECK(outcome.mentions("7472"));
  CHECK(outcome.mentions("YONDER_DATA_PORTS"));
}

TEST_CASE("An owner behind NAT works through its published ports", "[containers][own-providers]") {
  behind_nat([](const Partner& owner, const Partner& user, Child& forwarder) {
    for (int port = 7472; port <= 7487; ++port) publish(forwarder, port, port);
    const BlockSpec owned{Memory::host(), 16 * kMiB};
    owner.expose("data", owned);
    REQUIRE(user.connect(owner.address()) == "tcp");
    CHECK(eventually([&] { return user.read("data", Memory::host(), owned.contents).lanes == 4; }));
    const Pattern written = Pattern::fresh();
    CHECK(user.write("data", Memory::host(), written).reason.empty());
    CHECK(owner.compare("data", written) == kSame);
  });
}

TEST_CASE("A data port that is not published is soon named", "[containers][own-providers]") {
  behind_nat([](const Partner& owner, const Partner& user, Child&) {
    check_names_closed_port(owner, user);
  });
}

TEST_CASE("A data port behind a firewall is soon named", "[containers][own-providers]") {
  if (is_slow()) return skip(kNoVeth);
  auto first = child_on("tcp", {{"YONDER_DATA_PORTS", "7472"}});
  auto second = child_on("tcp");
  if (const std::string why_not = lay_rails(*first, *second); !why_not.empty())
    return skip(why_not);
  const std::string answers = " ipproto tcp sport 7472 blackhole";
  configure_network(*first, "rule add" + answers);
  const Partner owner(std::move(first), in_container("192.0.2.1:7471"));
  const Partner user(std::move(second), in_container(""));
  // Loading libfabric is no part of the time.
  CHECK(OUTCOME(user.connect("192.0.2.1:1")) == ErrorCode::connection_refused);
  check_names_closed_port(owner, user);
  configure_network(owner.process(), "rule delete" + answers);
  CHECK(user.connect(owner.address()) == "tcp");
}

TEST_CASE("Data ports that have run out are named", "[containers][own-providers]") {
  auto first = child_on("tcp", {{"YONDER_DATA_PORTS", "7472"}});
  auto second = child_on("tcp", {{"YONDER_DATA_PORTS", "7472"}});
  auto third = child_on("tcp");
  if (const std::string why_not = isolate(*first); !why_not.empty()) return skip(why_not);
  join_network(*second, *first);
  join_network(*third, *first);
  const Partner holder(std::move(first), in_container("127.0.0.1:0"));
  const Partner user(std::move(third), in_container(""));
  REQUIRE(user.connect(holder.address()) == "tcp");
  const Outcome outcome =
      OUTCOME(user.connect(Partner(std::move(second), in_container("127.0.0.1:0")).address()));
  CAPTURE(outcome);
  CHECK(outcome == ErrorCode::address_in_use);
  CHECK(outcome.mentions("YONDER_DATA_PORTS"));
}

/// Two children on shm that share an empty /dev/shm, which nobody else sees.
struct ShmPair {
  std::unique_ptr<Child> first = child_on("shm");
  std::unique_ptr<Child> second = child_on("shm");
};

void with_own_shm(const std::string& mount_options, const std::function<void(ShmPair)>& body) {
  if (is_slow()) return skip(kTooSlow);
#ifdef __SANITIZE_THREAD__
  return skip("libfabric's imports are not redirected under ThreadSanitizer");
#endif
  if (!libfabric_offers({{"FI_PROVIDER", "shm"}})) return skip("libfabric does not offer shm here");
  ShmPair pair;
  if (const std::string why_not = isolate(*pair.first); !why_not.empty()) return skip(why_not);
  mount_empty(*pair.first, "/dev/shm", mount_options);
  join_container(*pair.second, *pair.first);
  body(std::move(pair));
}

/// Takes all but `left` bytes of the child's /dev/shm.
void fill_shm(Child& child, std::uint64_t left) {
  child.run(
      [](ChildState&, std::uint64_t spared) {
        std::filesystem::remove("/dev/shm/ballast");
        const std::uint64_t size = std::filesystem::space("/dev/shm").available - spared;
        std::ofstream("/dev/shm/ballast") << std::string(size, 'x');
      },
      left);
}

void check_shm_is_named(const Outcome& outcome) {
  CAPTURE(outcome);
  CHECK(outcome == ErrorCode::out_of_resources);
  CHECK(outcome.mentions("/dev/shm"));
}

void check_both_ways(const Partner& owner, const Partner& user, const std::string& name) {
  const Pattern written = Pattern::fresh();
  user.write(name, Memory::host(), written);
  CHECK(owner.compare(name, written) == kSame);
  const Pattern filled = Pattern::fresh();
  owner.fill(name, filled);
  CHECK_NOTHROW(user.read(name, Memory::host(), filled));
}

TEST_CASE("A /dev/shm that fills up fails new connections, and no others",
          "[containers][own-providers]") {
  with_own_shm("", [](ShmPair pair) {
    const Partner owner(std::move(pair.first), in_container("127.0.0.1:0"));
    const Partner user(std::move(pair.second), in_container(""));
    owner.expose("data", {Memory::host(), 4 * kMiB});
    user.connect(owner.address());
    // libfabric offers shm only with room for each core, so the mount shrinks after it has looked.
    remount(owner.process(), "/dev/shm", "size=64m");
    // There is room for nothing, for no segment, and for only the owner's.
    for (const std::uint64_t left : {0 * kMiB, 1 * kMiB, 17 * kMiB}) {
      CAPTURE(left);
      fill_shm(owner.process(), left);
      check_shm_is_named(OUTCOME(user.connect(owner.address())));
      check_both_ways(owner, user, "data");
    }
  });
}

TEST_CASE("A /dev/shm too small for libfabric to offer shm is named",
          "[containers][own-providers]") {
  with_own_shm("size=4m", [](ShmPair pair) {
    check_shm_is_named(OUTCOME(Partner(std::move(pair.first), in_container("127.0.0.1:0"))));
  });
}

TEST_CASE("Killed shm peers leave nothing in /dev/shm", "[containers][own-providers]") {
  with_own_shm("", [](ShmPair pair) {
    Child witness;
    join_container(witness, *pair.first);
    const auto bytes_used = [&] {
      return witness.run([](ChildState&) {
        const std::filesystem::space_info space = std::filesystem::space("/dev/shm");
        return space.capacity - space.free;
      });
    };
    const Partner owner(std::move(pair.first), in_container("127.0.0.1:0"));
    const Partner user(std::move(pair.second), in_container(""));
    owner.expose("data", {Memory::host(), kMiB});
    user.connect(owner.address());
    check_both_ways(owner, user, "data");
    CHECK(bytes_used() > 0);
    owner.process().stop();
    user.process().kill();
    owner.process().kill();
    CHECK(bytes_used() == 0);
  });
}

TEST_CASE("shm joins two containers that are both PID 1", "[containers][own-providers]") {
  // Without randomisation both have the same addresses, so a copy by PID succeeds on the wrong one.
  const int usual = personality(0xffffffff);
  personality(usual | ADDR_NO_RANDOMIZE);
  const std::shared_ptr<void> restore(nullptr, [usual](void*) { personality(usual); });
  with_own_shm("", [](ShmPair pair) {
    for (Child* child : {pair.first.get(), pair.second.get()}) {
      enter_pid_namespace(*child);
      mount_own_proc(*child);
    }
    const Partner owner(std::move(pair.first), in_container("127.0.0.1:0"));
    const Partner user(std::move(pair.second), in_container("127.0.0.1:0"));
    owner.expose("data", {Memory::host(), 4 * kMiB});
    REQUIRE(user.connect(owner.address()) == "shm");
    check_both_ways(owner, user, "data");
  });
}

/// A folder in /dev/shm, where GPU drivers can pin a file's pages.
class SharedFolder {
 public:
  SharedFolder() { REQUIRE(mkdtemp(path_.data()) != nullptr); }
  SharedFolder(const SharedFolder&) = delete;
  SharedFolder& operator=(const SharedFolder&) = delete;
  ~SharedFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_ = "/dev/shm/yonder-test-XXXXXX";
};

struct Neighbours {
  bool owner_allows = true;
  bool user_allows = true;
  /// sim shares its memory through /proc/PID, so it needs help to do what a GPU's driver does.
  bool helps_sim = false;
  pid_t user_pid = 1;
};

/// Runs `body` with two connected containers on this host. The owner is PID 1.
void between_containers(const Neighbours& how,
                        const std::function<void(const Partner&, const Partner&)>& body) {
  if (is_slow()) return skip(kNoVeth);
  const SharedFolder shared;
  const auto container = [&](bool allows) {
    return child_on(
        "tcp", {{"YONDER_LOCAL", "on"}, {"YONDER_LOCAL_DIRECTORY", allows ? shared.path() : ""}});
  };
  auto first = container(how.owner_allows);
  auto second = container(how.user_allows);
  if (const std::string why_not = lay_rails(*first, *second); !why_not.empty())
    return skip(why_not);
  const pid_t first_outside = enter_pid_namespace(*first);
  const pid_t second_outside = enter_pid_namespace(*second, how.user_pid);
  if (how.helps_sim) {
    show_as_first_process(*first, second_outside);
    show_as_first_process(*second, first_outside);
  } else {
    mount_own_proc(*first);
    mount_own_proc(*second);
  }
  ContextOptions options = in_container("192.0.2.1:7471");
  options.close_timeout = std::chrono::milliseconds(100);
  const Partner owner(std::move(first), options);
  const Partner user(std::move(second), in_container(""));
  user.connect(owner.address());
  body(owner, user);
  CHECK(eventually([&] { return std::filesystem::is_empty(shared.path()); }));
  // LeakSanitizer cannot work with another namespace's /proc.
  user.process().kill();
  owner.process().kill();
}

/// Moves bytes both ways, checks them, and returns the paths of the read and of the write.
std::array<Path, 2> paths_between(const Partner& owner, const Partner& user, const BlockSpec& owned,
                                  Memory local) {
  const std::string name = std::to_string(next_seed());
  owner.expose(name, owned);
  const Path read = user.read(name, local, owned.contents);
  const Pattern written = Pattern::fresh();
  const Path write = user.write(name, local, written);
  CHECK(owner.compare(name, written) == kSame);
  return {read, write};
}

void check_gpu_ipc(const Partner& owner, const Partner& user, Memory gpu) {
  for (const Path& path : paths_between(owner, user, {gpu, 3 * kMiB + 1}, gpu)) {
    CAPTURE(path);
    CHECK(path.route == Route::local);
    CHECK(path.reason.empty());
  }
}

/// The owner cuts off a peer that cannot hear it, so only the shared flag can stop that peer.
void check_cut_off(const Partner& owner, const Partner& user, Memory gpu) {
  const BlockSpec owned{gpu, kMiB};
  owner.expose("data", owned);
  const auto move = [](ChildState& state, bool write) {
    const Span local = state.blocks.at("local").span();
    const TransferOptions soon{.timeout = std::chrono::seconds(2)};
    return outcome_of(write ? state.remotes.at(0).write(0, local, soon)
                            : state.remotes.at(0).read(0, local, soon));
  };
  user.process().run(
      [](ChildState& state, const BlockSpec& spec) {
        state.remotes.push_back(state.peer.open("data"));
        state.blocks.emplace("local", Block(*state.context, spec));
        state.remotes.at(0).write(0, state.blocks.at("local").span()).wait();
      },
      owned);
  lose_packets(owner.process(), user.process(), true);
  REQUIRE(user.process().run(move, false).succeeded());
  owner.close("data");
  const Pattern afterwards = Pattern::fresh();
  owner.fill("data", afterwards);
  SECTION("write") {
    CHECK_FALSE(user.process().run(move, true).succeeded());
    CHECK(owner.compare("data", afterwards) == kSame);
  }
  SECTION("read") { CHECK(user.process().run(move, false) == ErrorCode::disconnected); }
}

TEST_CASE("Containers that share a directory share simulated GPU memory",
          "[containers][own-providers]") {
  between_containers({.helps_sim = true}, [](const Partner& owner, const Partner& user) {
    check_gpu_ipc(owner, user, Memory::sim());
    check_cut_off(owner, user, Memory::sim());
  });
}

TEST_CASE("Containers that share a directory use GPU IPC", "[containers][own-providers]") {
  if (variable("LD_LIBRARY_PATH").find("hip_standin") != std::string::npos) {
    return skip("the HIP stand-in shares memory only within a PID namespace");
  }
  each_gpu([](Memory gpu) {
    SECTION("their PIDs differ") {
      between_containers({.user_pid = 2}, [gpu](const Partner& owner, const Partner& user) {
        check_gpu_ipc(owner, user, gpu);
        check_cut_off(owner, user, gpu);
      });
    }
    // CUDA's driver takes a handle with the caller's own PID for one of its own, and refuses it.
    SECTION("both are PID 1") {
      between_containers({}, [gpu](const Partner& owner, const Partner& user) {
        for (const Path& path : paths_between(owner, user, {gpu, 3 * kMiB + 1}, gpu)) {
          CAPTURE(path);
          CHECK((path.route == Route::local || path.reason.find("IPC") != std::string::npos));
        }
      });
    }
  });
}

TEST_CASE("What cannot be shared between containers takes the provider, with a reason",
          "[containers][own-providers]") {
  between_containers({}, [](const Partner& owner, const Partner& user) {
    for (const Origin origin : {Origin::buffer, Origin::caller}) {
      for (const Memory remote : {Memory::host(), Memory::sim()}) {
        for (const Memory local : {Memory::host(), Memory::sim()}) {
          for (const std::uint64_t size : {std::uint64_t{100}, 3 * kMiB}) {
            for (const Path& path : paths_between(
                     owner, user, {.memory = remote, .size = size, .origin = origin}, local)) {
              CAPTURE(origin, remote, local, size, path);
              CHECK(path.route != Route::local);
              CHECK(path.reason.find("cannot") != std::string::npos);
            }
          }
        }
      }
    }
  });
}

TEST_CASE("Containers take no local path unless both allow it", "[containers][own-providers]") {
  for (const bool owner_allows : {false, true}) {
    between_containers({.owner_allows = owner_allows, .user_allows = !owner_allows},
                       [](const Partner& owner, const Partner& user) {
                         for (const Path& path :
                              paths_between(owner, user, {Memory::sim(), kMiB}, Memory::sim())) {
                           CAPTURE(path);
                           CHECK(path.reason.find("YONDER_LOCAL_DIRECTORY") != std::string::npos);
                         }
                       });
  }
}

}  // namespace
}  // namespace yonder::test

// Choosing among NICs, which the strict provider stands in for.
#include <sched.h>
#include <sys/mount.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <set>

#include "support/providers.hpp"
#include "support/rails.hpp"
#include "support/strict.hpp"
#include "support/suite.hpp"
#include "support/usage.hpp"

namespace yonder::test {
namespace {

constexpr const char* kFourNics =
    "nic0@0000:10:00.0,nic1@0000:11:00.0,nic2@0000:12:00.0,nic3@0000:13:00.0";

/// Gives the child an empty folder in its place. Returns false if that is not permitted.
bool hide_folder(Child& child, const std::string& folder) {
  return child.run(
      [](ChildState&, const std::string& path) {
        return unshare(CLONE_NEWNS) == 0 &&
               mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
               mount("none", path.c_str(), "tmpfs", 0, nullptr) == 0;
      },
      folder);
}

/// Shows the child a bus on which switch N has nicN and the GPU at 0000:2N:00.0.
bool fake_bus(Child& child) {
  return hide_folder(child, "/sys/bus") && child.run([](ChildState&) {
    namespace fs = std::filesystem;
    const fs::path devices = "/sys/bus/pci/devices";
    for (const std::string number : {"0", "1", "2", "3"}) {
      for (const std::string& id : {"0000:1" + number + ":00.0", "0000:2" + number + ":00.0"}) {
        fs::create_directories(devices / ("switch" + number) / id);
        fs::create_directory_symlink(devices / ("switch" + number) / id, devices / id);
      }
    }
    return true;
  });
}

std::unique_ptr<Child> beside_nic(int number) {
  return imitating("verbs", {{"FI_STRICT_NICS", kFourNics},
                             {"YONDER_SIM_BUS_ID", "0000:2" + std::to_string(number) + ":00.0"}});
}

using NicNames = std::set<std::string>;

/// Returns the NICs on which the child has posted more than its probes.
NicNames busy_nics(const Partner& partner, const std::string& counter) {
  NicNames busy;
  for (const std::string nic : {"nic0", "nic1", "nic2", "nic3"}) {
    if (strict_count(partner.process(), counter, nic) > 16) busy.insert(nic);
  }
  return busy;
}

TEST_CASE("With no setting, host memory goes over all RDMA NICs", "[nics][own-providers]") {
  if (is_slow()) return skip(kTooSlow);
  const std::string name = GENERATE("verbs", "efa", "cxi");
  CAPTURE(name);
  const Partner owner(imitating(name, {{"FI_STRICT_NICS", kFourNics}}));
  const Partner reader(imitating(name, {{"FI_STRICT_NICS", kFourNics}}));
  const BlockSpec owned{Memory::host(), 32 * kMiB};
  owner.expose("data", owned);
  CHECK(reader.connect(owner.address()) == name);
  CHECK(eventually([&] {
    (void)reader.read("data", Memory::host(), owned.contents);
    return busy_nics(reader, "read_bytes").size() == 4;
  }));
  CHECK(reader.read("data", Memory::host(), owned.contents).route == Route::direct);
}

TEST_CASE("A connection spreads over 32 NICs", "[nics][own-providers]") {
  if (is_slow()) return skip(kTooSlow);
  std::string nics = "nic0";
  for (int number = 1; number < 32; ++number) nics += ",nic" + std::to_string(number);
  const Partner owner(imitating("efa", {{"FI_STRICT_NICS", nics}}));
  const Partner reader(imitating("efa", {{"FI_STRICT_NICS", nics}}));
  const BlockSpec owned{Memory::host(), 48 * kMiB};
  owner.expose("data", owned);
  reader.connect(owner.address());
  CHECK(eventually([&] { return reader.read("data", Memory::host(), owned.contents).lanes > 16; }));
  CHECK(eventually([&] { return strict_count(reader.process(), "open_endpoints") == 32; }));
}

TEST_CASE("GPU memory goes over the NICs that are nearest to it", "[nics][own-providers]") {
  each_memory_of(Memory::Kind::sim, [](Memory sim) {
    if (is_slow()) return skip(kTooSlow);
    for (const auto& [ours, theirs] : {std::pair(2, 2), std::pair(1, 3)}) {
      auto first = beside_nic(ours);
      auto second = beside_nic(theirs);
      if (!fake_bus(*first) || !fake_bus(*second)) return skip("mounting is not permitted");
      const Partner dialer(std::move(first));
      const Partner acceptor(std::move(second));
      dialer.connect(acceptor.address());
      acceptor.accept();
      // Either side can begin, and so be the one that asks for the lane.
      const bool dialer_begins = ours == theirs;
      for (const bool dialer_reads : {dialer_begins, !dialer_begins}) {
        const Partner& reader = dialer_reads ? dialer : acceptor;
        for (const std::uint64_t size : {4 * kKiB, 8 * kMiB}) {
          const BlockSpec owned{sim, size};
          (dialer_reads ? acceptor : dialer).expose(std::to_string(size), owned);
          const Path path = reader.read(std::to_string(size), sim, owned.contents);
          CHECK(to_string(path) == "direct over verbs");
        }
        const std::string nearest = "nic" + std::to_string(dialer_reads ? ours : theirs);
        CHECK(busy_nics(reader, "read_bytes") == NicNames{nearest});
      }
      // The reader's own memory is registered with that NIC alone.
      CHECK(strict_count(dialer.process(), "device_registrations", "nic3") == 0);
    }
  });
}

TEST_CASE("Many small transfers are spread over the NICs", "[nics][own-providers]") {
  if (is_slow()) return skip(kTooSlow);
  const Partner owner(imitating("verbs", {{"FI_STRICT_NICS", kFourNics}}));
  const Partner reader(imitating("verbs", {{"FI_STRICT_NICS", kFourNics}}));
  const BlockSpec owned{Memory::host(), 256 * kKiB};
  owner.expose("data", owned);
  reader.connect(owner.address());
  const auto read_in_parts = [&] {
    return reader.process().run(
        [](ChildState& state, Pattern expected) {
          const RemoteRegion remote = state.peer.open("data");
          const Block block(*state.context, {Memory::host(), remote.size()});
          std::vector<Transfer> reads;
          for (std::uint64_t offset = 0; offset < remote.size(); offset += kKiB) {
            reads.push_back(remote.read(offset, block.subspan(offset, kKiB)));
          }
          for (const Transfer& read : reads) read.wait();
          return block.compare(expected);
        },
        owned.contents);
  };
  CHECK(eventually([&] {
    CHECK(read_in_parts() == kSame);
    return busy_nics(reader, "reads").size() == 4;
  }));
}

TEST_CASE("An RDMA NIC that is left unused is reported, and logged once", "[nics][own-providers]") {
  if (is_slow()) return skip(kTooSlow);
  const Partner owner(child_on("tcp"));
  const BlockSpec owned{Memory::host(), kKiB};
  owner.expose("data", owned);
  const Partner reader(imitating("verbs"));
  CHECK(reader.connect(owner.address()) == "tcp");
  const Path path = reader.read("data", Memory::host(), owned.contents);
  CHECK(path.reason ==
        "RDMA is unused: this side has verbs on nic0, but the peer does not offer it");

  CHECK(reader.process().run(
            [](ChildState&, const std::string& address) {
              std::atomic<int> lines = 0;
              ContextOptions options = connecting();
              options.log = [&](LogLevel, std::string_view line) {
                lines += line.find("RDMA is unused") != std::string_view::npos ? 1 : 0;
              };
              const Context context(options);
              for (int round = 0; round < 3; ++round) (void)context.connect(address);
              return lines.load();
            },
            owner.address()) == 1);

  // The side that named tcp has got what it asked for.
  reader.expose("data", owned);
  owner.connect(reader.address());
  CHECK(owner.read("data", Memory::host(), owned.contents).reason.empty());
}

TEST_CASE("An RDMA device that libfabric does not offer is reported", "[nics][own-providers]") {
  if (is_slow()) return skip("the emulated machine has no veth driver");
  auto first = child_on("tcp");
  auto second = child_on("");
  const std::string why_not = lay_rails(*first, *second);
  if (!why_not.empty()) return skip("no rails between network namespaces: " + why_not);
  if (!hide_folder(*second, "/sys/class")) return skip("mounting is not permitted");
  second->run([](ChildState&) {
    const std::string port = "/sys/class/infiniband/mlx5_3/ports/1";
    std::filesystem::create_directories(port);
    std::ofstream(port + "/state") << "4: ACTIVE\n";
  });
  ContextOptions options = connecting();
  const Partner reader(std::move(second), options);
  options.listen = std::string(kFirstRailHost) + ":0";
  options.insecure = true;
  const Partner owner(std::move(first), options);
  const BlockSpec owned{Memory::host(), kKiB};
  owner.expose("data", owned);
  reader.connect(owner.address());
  CHECK(
      reader.read("data", Memory::host(), owned.contents).reason ==
      "RDMA is unused: libfabric has no provider with an address for mlx5_3; see 'yonder doctor'");
}

TEST_CASE("require_rdma refuses any other provider", "[nics][own-providers]") {
  if (is_slow()) return skip(kTooSlow);
  const Partner demanding(imitating("verbs", {{"YONDER_REQUIRE_RDMA", "on"}}));
  CHECK(demanding.connect(Partner(imitating("verbs")).address()) == "verbs");
  const Partner plain(child_on("tcp"));
  for (const Outcome& outcome :
       {OUTCOME(demanding.connect(plain.address())), OUTCOME(plain.connect(demanding.address())),
        OUTCOME(Partner(child_on("tcp", {{"YONDER_REQUIRE_RDMA", "on"}})))}) {
    CAPTURE(outcome);
    CHECK(outcome == ErrorCode::no_provider);
    CHECK(outcome.mentions("require_rdma"));
  }
}

TEST_CASE("A NIC that does not connect gives way to another, and then to tcp",
          "[nics][own-providers]") {
  if (is_slow()) return skip(kTooSlow);
  const std::string name = GENERATE("verbs", "efa");
  const std::string state = GENERATE("failing", "silent");
  CAPTURE(name, state);
  ContextOptions options = listening();
  options.timeout = std::chrono::seconds(3);
  const Partner owner(imitating(name, {{"FI_STRICT_NICS", "nic0,nic1"}}), options);
  const Partner reader(imitating(name, {{"FI_STRICT_NICS", "nic0,nic1"}}), options);
  const BlockSpec owned{Memory::host(), kKiB};
  owner.expose("data", owned);

  set_link(owner.process(), "nic0", state);
  CHECK(reader.connect(owner.address()) == name);
  CHECK(reader.read("data", Memory::host(), owned.contents).route == Route::direct);
  set_link(owner.process(), "nic1", state);
  CHECK(reader.connect(owner.address()) == "tcp");
  CHECK(reader.read("data", Memory::host(), owned.contents).reason.starts_with(name + " failed: "));
}

TEST_CASE("Peers on one host spend no endpoint of an RDMA NIC", "[nics][own-providers]") {
  if (is_slow()) return skip(kTooSlow);
  const Partner owner(imitating("efa", {{"YONDER_LOCAL", "on"}}));
  const Partner reader(imitating("efa", {{"YONDER_LOCAL", "on"}}));
  const BlockSpec owned{Memory::host(), kKiB};
  owner.expose("data", owned);
  reader.connect(owner.address());
  CHECK(to_string(reader.read("data", Memory::host(), owned.contents)) == "local");
  CHECK(strict_count(owner.process(), "endpoints") == 0);
}

TEST_CASE("A NIC's provider is told to leave CUDA and shared memory alone",
          "[nics][own-providers]") {
  if (is_slow()) return skip(kTooSlow);
  const Partner owner(imitating("efa"));
  Partner(imitating("efa")).connect(owner.address());
  CHECK(strict_count(owner.process(), "cuda_api_forbidden") == 1);
  CHECK(strict_count(owner.process(), "shared_memory_forbidden") == 1);
}

TEST_CASE("Two RDMA devices both carry bytes, though control runs over neither",
          "[nics][rdma][own-providers]") {
  const std::string host = variable("YONDER_TEST_PLAIN_HOST");
  if (host.empty()) return skip("only the Soft-RoCE machine has the interfaces for it");
  const Environment unset{{"FI_PROVIDER", ""}, {"YONDER_LOCAL", "off"}};
  ContextOptions options = listening();
  options.listen = host + ":0";
  const Partner owner(child_with(unset), options);
  const Partner reader(child_with(unset), connecting());
  const BlockSpec owned{Memory::host(), 8 * kMiB};
  owner.expose("data", owned);
  CHECK(reader.connect(owner.address()) == "verbs");
  CHECK(eventually([&] { return reader.read("data", Memory::host(), owned.contents).lanes == 2; }));
  const Pattern written = Pattern::fresh();
  CHECK(reader.write("data", Memory::host(), written).route == Route::direct);
  CHECK(owner.compare("data", written) == kSame);
  for (const std::string device : {"rxe0", "rxe1"}) {
    CAPTURE(device);
    std::uint64_t packets = 0;
    std::ifstream("/sys/class/infiniband/" + device + "/ports/1/hw_counters/sent_pkts") >> packets;
    CHECK(packets > kMiB / (4 * kKiB));
  }
}

}  // namespace
}  // namespace yonder::test

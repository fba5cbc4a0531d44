// Descriptions of machines, as libfabric and the kernel would list them. They are made by hand from
// the vendors' documentation, and were not recorded on hardware.
#include <bit>
#include <map>

#include "base/text.hpp"
#include "control/lane_map.hpp"
#include "fabric/selection.hpp"
#include "support/catch.hpp"

namespace yonder::fabric {
namespace {

using base::concat;

constexpr std::uint64_t gigabit = 1'000'000'000;

base::Address ip(const std::string& host) { return base::Address::resolve(host + ":0").front(); }

/// Each socket has four PCIe switches.
std::string under_switch(unsigned number, const std::string& device) {
  return concat(number / 4, "/root", number, "/switch/", device, "/");
}

struct Machine {
  explicit Machine(const std::string& front_end = "10.0.0.5") {
    for (const auto& [name, host] :
         std::map<std::string, std::string>{{"eth0", front_end}, {"lo", "127.0.0.1"}}) {
      entries.push_back({.offer = {"sockets", true}, .nic = {name}, .source = ip(host)});
      entries.push_back({.offer = {"tcp", true}, .nic = {name}, .source = ip(host)});
    }
    entries.push_back({.offer = {"shm"}, .nic = {"shm"}});
  }

  /// verbs lists a NIC once for each IP address, and once for its GID.
  void add_verbs(const Nic& nic, const std::vector<std::string>& hosts) {
    for (const char* name : {"verbs;ofi_rxm", "verbs"}) {
      const Offer offer{.name = name, .connected = name == std::string("verbs"), .is_rdma = true};
      entries.push_back({.offer = offer, .nic = nic, .has_gid = true});
      for (const std::string& host : hosts) {
        entries.push_back({.offer = offer, .nic = nic, .source = ip(host)});
      }
    }
  }

  [[nodiscard]] std::vector<NicGroup> select(const std::string& control = "10.0.0.5",
                                             const std::vector<std::string>& nics = {}) const {
    return select_providers(entries, entries, {ip(control), nics});
  }

  std::vector<Provider> entries;
};

Nic back_end(unsigned number, bool is_infiniband = true) {
  return {concat("mlx5_", number),
          concat("0000:", number + 1, "0:00.0"),
          under_switch(number, "nic"),
          is_infiniband,
          false,
          400 * gigabit};
}

const Nic front_end{"mlx5_8", "0000:01:00.0", under_switch(0, "front"),
                    false,    false,          100 * gigabit};

Machine eight_nics(bool has_addresses, bool is_infiniband = true) {
  Machine machine;
  machine.add_verbs(front_end, {"10.0.0.5"});
  for (const unsigned number : {7, 0, 1, 2, 3, 4, 5, 6}) {
    std::vector<std::string> hosts{"[fe80::1]"};
    if (has_addresses) hosts.push_back(concat("10.1.", number, ".5"));
    machine.add_verbs(back_end(number, is_infiniband), hosts);
  }
  return machine;
}

std::string names_of(const std::vector<NicGroup>& groups) {
  std::vector<std::string> names(groups.size());
  std::ranges::transform(groups, names.begin(),
                         [](const auto& group) { return group.offer().name; });
  return base::join(names, " ");
}

NicMask nearest_to_gpu(const NicGroup& group, unsigned number) {
  return nearest_nics(group.nics(), under_switch(number, "gpu"));
}

constexpr const char* all_eight = "mlx5_0, mlx5_1, mlx5_2, mlx5_3, mlx5_4, mlx5_5, mlx5_6, mlx5_7";

TEST_CASE("Each of 8 GPUs gets its own NIC, and none gets the Ethernet front end") {
  const bool is_infiniband = GENERATE(true, false);
  const std::vector<NicGroup> groups = eight_nics(true, is_infiniband).select();
  REQUIRE(names_of(groups) == "verbs verbs;ofi_rxm tcp shm sockets");
  CHECK(groups[0].nic_names() == all_eight);
  for (unsigned gpu = 0; gpu < 8; ++gpu) {
    CHECK(nearest_to_gpu(groups[0], gpu) == 1U << gpu);
    CHECK(groups[0].on_rail(gpu).source.host() == concat("10.1.", gpu, ".5"));
  }
  CHECK(nearest_nics(groups[0].nics(), "") == 0);
  CHECK((groups[2].nic_names() == "eth0" && groups[2].follows_control));
}

TEST_CASE("InfiniBand without IP addresses is reached by GID, and RoCE is not") {
  const NicGroup best = eight_nics(false).select().front();
  CHECK(best.nic_names() == all_eight);
  CHECK(std::ranges::all_of(best.members, &Provider::has_gid));
  CHECK(eight_nics(false, false).select().front().nic_names() == "mlx5_8");
}

TEST_CASE("A NIC that is down is left out, and its GPU takes those of its socket") {
  Machine machine = eight_nics(true);
  for (Provider& entry : machine.entries) entry.nic.is_down = entry.nic.name == "mlx5_1";
  const NicGroup best = machine.select().front();
  CHECK(best.members.size() == 7);
  CHECK(nearest_to_gpu(best, 1) == 0b111);
}

TEST_CASE("The first rail is the control connection's, if that runs over an RDMA NIC") {
  CHECK(eight_nics(true).select().front().first == 0);
  CHECK(eight_nics(true).select("10.1.3.5").front().first == 3);
}

TEST_CASE("Named NICs are used as they are, and loopback opens no NIC") {
  CHECK(eight_nics(true).select("10.0.0.5", {"mlx5_8", "mlx5_2"}).front().nic_names() ==
        "mlx5_8, mlx5_2");
  CHECK(names_of(eight_nics(true).select("10.0.0.5", {"eth0"})) == "tcp sockets");
  CHECK(names_of(eight_nics(true).select("127.0.0.1")) == "tcp shm sockets");
}

TEST_CASE("32 EFA NICs give each GPU four, and both fabrics are offered") {
  const unsigned count = GENERATE(32U, 36U);
  Machine machine;
  for (const std::uint32_t fabric : {1U, 4U}) {
    for (unsigned number = 0; number < count; ++number) {
      machine.entries.push_back(
          {.offer = {.name = "efa", .protocol_version = fabric, .is_rdma = true},
           .nic = {concat("rdmap", number, "s0-rdm"), concat("0000:", number + 50, ":00.0"),
                   under_switch(number / 4, concat("nic", number)), false, false, 100 * gigabit}});
    }
  }
  const std::vector<NicGroup> groups = machine.select();
  REQUIRE(names_of(groups) == "efa efa tcp shm sockets");
  CHECK((groups[0].offer().protocol_version == 1 && groups[1].offer().protocol_version == 4));
  CHECK(groups[0].members.size() == 32);
  for (unsigned gpu = 0; gpu < 8; ++gpu) CHECK(nearest_to_gpu(groups[0], gpu) == 0xfU << 4 * gpu);
}

TEST_CASE("4 cxi NICs serve two GPUs each") {
  Machine machine;
  for (unsigned number = 0; number < 4; ++number) {
    machine.entries.push_back({.offer = {.name = "cxi", .is_rdma = true},
                               .nic = {concat("cxi", number), concat("0000:c", number, ":00.0"),
                                       concat(number, "/root", number, "/nic/")}});
  }
  const NicGroup best = machine.select().front();
  CHECK(best.nic_names() == "cxi0, cxi1, cxi2, cxi3");
  // These GPUs share only a NUMA node with their NIC.
  for (unsigned gpu = 0; gpu < 8; ++gpu) {
    CHECK(nearest_nics(best.nics(), concat(gpu / 2, "/other", gpu, "/gpu/")) == 1U << gpu / 2);
  }
}

TEST_CASE("A laptop uses tcp on the control connection's interface") {
  const std::vector<NicGroup> groups = Machine("192.168.1.7").select("192.168.1.7");
  REQUIRE(names_of(groups) == "tcp shm sockets");
  CHECK(groups[0].nic_names() == "eth0");
  CHECK(nearest_nics(groups[0].nics(), under_switch(0, "gpu")) == 0);
}

TEST_CASE("An RDMA provider that Yonder does not know goes after verbs, and before tcp") {
  Machine machine = eight_nics(true);
  machine.entries.push_back({.offer = {.name = "opx", .is_rdma = true}, .nic = {"hfi1_0"}});
  machine.entries.push_back({.offer = {"psm3"}, .nic = {"eth0"}});
  CHECK(names_of(machine.select()) == "verbs verbs;ofi_rxm opx tcp shm sockets psm3");
}

TEST_CASE("Pairs of NICs keep equal numbers together, and leave no near NIC out") {
  using Pairs = std::vector<std::pair<unsigned, unsigned>>;
  CHECK(pair_nics(0b1100, 0) == Pairs{{2, 2}, {3, 3}});
  CHECK(pair_nics(0, 0b10) == Pairs{{1, 1}});
  CHECK(pair_nics(0b0011, 0b0110) == Pairs{{1, 1}, {0, 2}});
  CHECK(pair_nics(0b0001, 0b1100) == Pairs{{0, 2}, {0, 3}});
}

TEST_CASE("GPUs on different rails get a cross lane, and fall back when it is down") {
  control::Terms terms;
  terms.features = wire::all_features;
  terms.group = eight_nics(true).select().front();
  terms.lanes = terms.peer_nics = 8;
  control::LaneMap lanes;
  lanes.set_up(terms, true);
  const std::string host;
  const std::string third_gpu = under_switch(3, "gpu");
  CHECK(lanes.nearest(host, 0) == 0xff);
  CHECK(lanes.nearest(third_gpu, 0) == 1U << 3);
  CHECK(lanes.nearest(third_gpu, 1U << 3) == 1U << 3);

  const control::LaneMask cross = lanes.nearest(third_gpu, 1U << 5);
  REQUIRE(std::popcount(cross) == 1);
  const wire::WantedLane wanted = lanes.describe(control::lowest_lane(cross));
  CHECK((wanted.index >= 8 && wanted.sender_nic == 3 && wanted.receiver_nic == 5));
  control::LaneMap other_side;
  other_side.set_up(terms, false);
  CHECK_FALSE(other_side.learn({wanted.index, 3, 8}));
  REQUIRE(other_side.learn(wanted));
  CHECK(other_side.rail_of(wanted.index) == 5);

  CHECK(lanes.eligible(cross) == cross);
  lanes.on_down(wanted.index, base::reason("no route"));
  CHECK(lanes.eligible(cross) == 0xff);
  CHECK(*lanes.why_down(cross) == "no route");
}

}  // namespace
}  // namespace yonder::fabric

// The provider's name, its NICs, and what they count.
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <map>
#include <set>

#include "rig.hpp"

namespace strict_test {
namespace {

TEST_CASE("renamed", "[.]") {
  const char* const variable = std::getenv("FI_STRICT_NAME");
  const std::string name = variable == nullptr ? "strict" : variable;
  fi_info* found = nullptr;
  REQUIRE(fi_getinfo(FI_VERSION(1, 17), "127.0.0.1", nullptr, FI_SOURCE, nullptr, &found) == 0);
  const Owned<fi_info> list(found);
  std::set<std::string> providers;
  for (; found != nullptr; found = found->next) {
    const std::string provider = found->fabric_attr->prov_name;
    providers.insert(provider);
    const char* driver = found->nic == nullptr ? nullptr : found->nic->device_attr->driver;
    CHECK((driver != nullptr && std::string(driver) == "strict") == (provider == name));
  }
  CHECK(providers.contains(name));
  CHECK(providers.contains("tcp"));
  CHECK(!providers.contains("strict"));

  const auto hints = make_hints();
  hints->fabric_attr->prov_name = strdup(name.c_str());
  const Owned<fi_info> info = find(*hints);
  fid_fabric* opened_fabric = nullptr;
  ok(fi_fabric(info->fabric_attr, &opened_fabric, nullptr));
  const Owned<fid_fabric> fabric(opened_fabric);
  fid_domain* opened_domain = nullptr;
  CHECK(fi_domain(fabric.get(), info.get(), &opened_domain, nullptr) == 0);
  const Owned<fid_domain> domain(opened_domain);
}

TEST_CASE("Under another name, the provider displaces the built-in one and stands beside tcp") {
  // sockets is built in everywhere, and would offer entries on any machine.
  const std::string name = GENERATE("verbs", "efa", "cxi", "sockets");
  check_alone("renamed", "FI_STRICT_NICS=mlx5_0 FI_STRICT_NAME=" + name);
}

TEST_CASE("Each named NIC is one domain, whose attributes survive fi_dupinfo") {
  configure("PROFILE=verbs NICS=mlx5_0@0001:3b:02.1,mlx5_1/lo,absent/no-such-interface");
  fi_info* found = nullptr;
  REQUIRE(fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, nullptr, &found) == 0);
  Owned<fi_info> list(found);
  REQUIRE(list->next != nullptr);
  CHECK(list->next->next == nullptr);
  CHECK(std::string(list->next->domain_attr->name) == "mlx5_1");
  CHECK(list->next->nic->bus_attr->bus_type == FI_BUS_UNSPEC);

  const Owned<fi_info> copy(fi_dupinfo(list.get()));
  list.reset();
  CHECK(std::string(copy->domain_attr->name) == "mlx5_0");
  CHECK(std::string(copy->nic->device_attr->driver) == "strict");
  CHECK(copy->nic->link_attr->state == FI_LINK_UP);
  REQUIRE(copy->nic->bus_attr->bus_type == FI_BUS_PCI);
  const fi_pci_attr& pci = copy->nic->bus_attr->attr.pci;
  CHECK(std::vector<int>{pci.domain_id, pci.bus_id, pci.device_id, pci.function_id} ==
        std::vector{1, 0x3b, 2, 1});

  CHECK(std::string(find(*make_hints(FI_EP_MSG, "mlx5_1"))->domain_attr->name) == "mlx5_1");
  CHECK(!find(*make_hints(FI_EP_MSG, "lo")));
}

TEST_CASE("Operations are counted for their NIC, in the null mode too") {
  const bool null = GENERATE(false, true);
  const std::string nic = null ? "counts_null" : "counts";
  const auto count = [&](const char* what) { return counted(what, nic.c_str()); };
  {
    Rig rig("NICS=" + nic + (null ? " NULL=1" : ""), FI_EP_RDM);
    const std::uint64_t all_reads = counted("reads");
    Rma one_byte = rig.rma();
    one_byte.local[0].iov_len = one_byte.remote[0].len = 1;
    one_byte.flags |= FI_MORE;
    ok(post(rig.client, one_byte));
    ok(post(rig.client, rig.rma()));
    CHECK(rig.next_finished(rig.client).error == 0);
    CHECK(rig.next_finished(rig.client).error == 0);
    CHECK((rig.own.contents() == rig.theirs.contents()) == !null);
    CHECK(rig.passes(rig.rma(FI_WRITE)));
    CHECK(counted("reads") == all_reads + 2);
    CHECK(count("open_regions") == 2);
    CHECK(count("open_endpoints") == 2);
  }
  const std::map<std::string, std::uint64_t> expected{
      {"reads", 2},           {"read_bytes", 4097},
      {"writes", 1},          {"write_bytes", 4096},
      {"one_byte_reads", 1},  {"more_flags", 1},
      {"bytes_in_flight", 0}, {"most_bytes_in_flight", 4097},
      {"registrations", 2},   {"device_registrations", 0},
      {"open_regions", 0},    {"endpoints", 2},
      {"open_endpoints", 0},  {"most_endpoints", 2}};
  for (const auto& [what, value] : expected) {
    INFO(what);
    CHECK(count(what.c_str()) == value);
  }
}

TEST_CASE("In the null mode an operation needs no peer") {
  Rig rig("NULL=1 PROFILE=verbs", FI_EP_MSG);
  const Rma read = rig.rma();
  ok(post(rig.client, read));
  rig.client.poll();
  REQUIRE(rig.client.finished.size() == 1);
  CHECK(rig.client.finished.front().context == read.context);
  CHECK(rig.client.finished.front().flags == (FI_RMA | FI_READ));
}

TEST_CASE("An unknown counter or link state stops the program") {
  configure("");
  REQUIRE(find(*make_hints()));
  const bool counter = GENERATE(true, false);
  int status = 0;
  const std::string text = stderr_of([&] {
    status = wait_for_child(start_child([&] {
      counter ? static_cast<void>(counted("raeds")) : set_link("lo", "raeds");
      return 0;
    }));
  });
  CHECK((WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT));
  CHECK(text.find("\"raeds\" is not a") != std::string::npos);
}

TEST_CASE("Forbidding CUDA calls or shared memory counts only before fi_enable") {
  const auto [option, what] = GENERATE(
      table<int, const char*>({{10, "cuda_api_forbidden"}, {11, "shared_memory_forbidden"}}));
  configure("NICS=options");
  const Node node(FI_EP_RDM);
  fid_ep* opened = nullptr;
  ok(fi_endpoint(node.domain.get(), node.info.get(), &opened, nullptr));
  const Owned<fid_ep> fresh(opened);
  const auto set = [name = option](fid_ep& endpoint, bool value) {
    return fi_setopt(&endpoint.fid, FI_OPT_ENDPOINT, name, &value, sizeof value);
  };
  CHECK(set(*fresh, true) == 0);
  CHECK(set(*node.endpoint, false) == -FI_EOPBADSTATE);
  CHECK(counted(what, "options") == 0);
  CHECK(set(*fresh, false) == 0);
  CHECK(counted(what, "options") == 1);
}

}  // namespace
}  // namespace strict_test

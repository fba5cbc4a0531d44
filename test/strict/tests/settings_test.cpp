// What fi_getinfo makes of the settings and the hints.
#include <arpa/inet.h>
#include <netinet/in.h>

#include <cstring>

#include "rig.hpp"

namespace strict_test {
namespace {

constexpr int kVerbsBits =
    FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_HMEM;

Owned<fi_info> find_with_hmem() {
  const auto hints = make_hints();
  hints->caps |= FI_HMEM;
  return find(*hints);
}

bool offers_delivery_complete() {
  const auto hints = make_hints();
  hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
  return find(*hints) != nullptr;
}

bool offers_wait_fd(const Node& node) {
  fi_cq_attr attributes{};
  attributes.wait_obj = FI_WAIT_FD;
  fid_cq* queue = nullptr;
  fi_cq_open(node.domain.get(), &attributes, &queue, nullptr);
  return Owned<fid_cq>(queue) != nullptr;
}

TEST_CASE("By default the provider demands nothing and binds the address it is given") {
  configure("");
  Node node(EITHER_TYPE);
  CHECK(std::string(node.info->fabric_attr->prov_name) == "strict");
  CHECK(node.info->mode == 0);
  CHECK(node.info->domain_attr->mr_mode == 0);
  CHECK(!find_with_hmem());
  sockaddr_in bound{};
  std::memcpy(&bound, node.listen().data(), sizeof bound);
  CHECK(ntohl(bound.sin_addr.s_addr) == INADDR_LOOPBACK);
  CHECK(bound.sin_port != 0);
}

TEST_CASE("Without hints or a node, loopback comes first and nothing is layered on top") {
  configure("PROFILE=verbs");
  fi_info* found = nullptr;
  REQUIRE(fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, nullptr, &found) == 0);
  const Owned<fi_info> list(found);
  CHECK(std::string(list->domain_attr->name) == "lo");
  for (; found != nullptr; found = found->next) {
    CHECK(std::string(found->fabric_attr->prov_name) == "strict");
    CHECK(found->domain_attr->mr_mode == kVerbsBits);
  }
}

TEST_CASE("Each mr_mode bit has a name and a number, and must be offered in the hints") {
  const auto [name, number, bit] = GENERATE(table<std::string, std::string, int>({
      {"local", "1", FI_MR_LOCAL},
      {"virt_addr", "2", FI_MR_VIRT_ADDR},
      {"allocated", "4", FI_MR_ALLOCATED},
      {"prov_key", "8", FI_MR_PROV_KEY},
      {"endpoint", "16", FI_MR_ENDPOINT},
      {"raw", "32", FI_MR_RAW},
      {"hmem", "64", FI_MR_HMEM},
      {"raw,local", "33", FI_MR_RAW | FI_MR_LOCAL},
  }));
  for (const std::string& spelling : {name, number}) {
    configure("HMEM=1 MR_MODE=" + spelling);
    const auto hints = make_hints();
    hints->caps |= FI_HMEM;
    CHECK(find(*hints)->domain_attr->mr_mode == bit);
    hints->domain_attr->mr_mode &= ~bit;
    CHECK(!find(*hints));
  }
}

TEST_CASE("Hints that cannot be met find nothing") {
  configure("CONTEXT=context2 EP_TYPE=rdm TX_SIZE=8 IOV_LIMIT=1 MAX_MSG_SIZE=1MiB");
  const auto hints = make_hints();
  REQUIRE(find(*hints));
  SECTION("mode") { hints->mode = FI_CONTEXT; }
  SECTION("endpoint type") { hints->ep_attr->type = FI_EP_MSG; }
  SECTION("capability") { hints->caps |= FI_TAGGED; }
  SECTION("queue size") { hints->tx_attr->size = 9; }
  SECTION("segments") { hints->tx_attr->iov_limit = 2; }
  SECTION("message size") { hints->ep_attr->max_msg_size = (1 << 20) + 1; }
  SECTION("progress") { hints->domain_attr->data_progress = FI_PROGRESS_AUTO; }
  CHECK(!find(*hints));
}

TEST_CASE("Hints raise the transmit queue, and an endpoint gets the size of its entry") {
  const auto hints = make_hints();
  const auto size_for = [&](const std::string& settings, std::size_t asked) {
    configure(settings);
    hints->tx_attr->size = asked;
    const auto found = find(*hints);
    return found ? found->tx_attr->size : 0;
  };
  CHECK(size_for("PROFILE=verbs", 0) == 384);
  CHECK(size_for("PROFILE=verbs", 16384) == 16384);
  CHECK(size_for("PROFILE=cxi", 16384) == 16384);
  CHECK(size_for("PROFILE=verbs", 16385) == 0);
  CHECK(size_for("PROFILE=efa", 4097) == 0);
  CHECK(size_for("PROFILE=verbs TX_SIZE=500", 501) == 0);

  Rig rig("NULL=1", FI_EP_RDM);
  rig.client.info->tx_attr->size = 3000;
  rig.client.endpoint = rig.client.open_endpoint(*rig.client.info);
  int posted = 0;
  while (post(rig.client, rig.rma()) == 0) {
    ++posted;
  }
  CHECK(posted == 3000);
}

TEST_CASE("On verbs, an endpoint's transmit queue is no larger than its domain's") {
  configure("PROFILE=verbs");
  Node node(FI_EP_MSG);
  CHECK_NOTHROW(node.open_endpoint(*node.info));
  ++node.info->tx_attr->size;
  const std::string text = stderr_of(
      [&] { CHECK_THROWS_WITH(node.open_endpoint(*node.info), fi_strerror(FI_ENODATA)); });
  CHECK(text.find("the 384 given to fi_domain") != std::string::npos);
}

TEST_CASE("Hints without FI_RX_CQ_DATA get no CQ data") {
  configure("RX_CQ_DATA=1");
  const auto hints = make_hints();
  hints->mode = 0;
  CHECK(find(*hints)->domain_attr->cq_data_size == 0);
  hints->domain_attr->cq_data_size = 4;
  CHECK(!find(*hints));
}

TEST_CASE("Profiles") {
  struct Profile {
    std::string name;
    fi_ep_type type;
    int mr_mode;
    std::uint64_t mode;
    std::size_t key_size;
    bool delivery_complete;
    bool wait_fd;
  };
  const Profile profile =
      GENERATE(Profile{"verbs", FI_EP_MSG, kVerbsBits, FI_RX_CQ_DATA, 4, false, true},
               Profile{"efa", FI_EP_RDM, kVerbsBits, FI_CONTEXT2 | FI_RX_CQ_DATA, 4, true, false},
               Profile{"cxi", FI_EP_RDM, FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT, 0, 8,
                       true, true});
  CAPTURE(profile.name);
  Rig rig("PROFILE=" + profile.name, FI_EP_UNSPEC, 4096, Pages::Kind::device);
  const fi_info& info = *rig.client.info;
  CHECK(info.next == nullptr);
  CHECK(info.ep_attr->type == profile.type);
  CHECK(info.domain_attr->mr_mode == profile.mr_mode);
  CHECK(info.mode == profile.mode);
  CHECK(info.domain_attr->mr_key_size == profile.key_size);
  CHECK(info.tx_attr->rma_iov_limit == 1);
  CHECK(offers_delivery_complete() == profile.delivery_complete);
  CHECK(offers_wait_fd(rig.client) == profile.wait_fd);
  CHECK(rig.passes(rig.rma()));
  CHECK(rig.own.contents() == rig.theirs.contents());
}

TEST_CASE("Single settings override a profile") {
  configure("PROFILE=efa MR_MODE=none HMEM=0 EP_TYPE=msg CONTEXT=none RX_CQ_DATA=0 WAIT_FD=1");
  const Node node(FI_EP_MSG);
  CHECK(node.info->domain_attr->mr_mode == 0);
  CHECK(node.info->mode == 0);
  CHECK(node.info->domain_attr->mr_key_size == 4);
  CHECK(!find_with_hmem());
  CHECK(offers_wait_fd(node));
}

TEST_CASE("A bad setting is named, and finds nothing") {
  const std::string setting =
      GENERATE("PROFILE=ib", "MR_MODE=128", "MR_MODE=local,remote", "MR_MODE=-1", "KEY_SIZE=6",
               "KEY_SIZE=16", "TX_SIZE=0", "TX_SIZE=4x", "MAX_MSG_SIZE=99999999999G", "IOV_LIMIT=5",
               "EAGAIN_RATE=50", "EAGAIN_RATE=0.5x", "REORDER=maybe", "ON_BREACH=warn",
               "EP_TYPE=dgram", "CONTEXT=3", "MRMODE=local", "NAME=tcp", "NICS=a,a",
               "NICS=a@19:00.0", "NICS=a/", "SILENT_NICS=a", "EP_CNT=0", "DMABUF=maybe");
  configure(setting);
  const std::string text = stderr_of([] { CHECK(!find(*make_hints())); });
  CAPTURE(text);
  CHECK(text.starts_with("strict provider: FI_STRICT_" + setting.substr(0, setting.find('='))));
}

}  // namespace
}  // namespace strict_test

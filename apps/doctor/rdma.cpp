#ifdef YONDER_WITH_RDMA_CORE
#include <arpa/inet.h>
#include <infiniband/verbs.h>
#endif

#include <array>
#include <fstream>
#include <memory>
#include <span>

#include "base/error.hpp"
#include "doctor/facts.hpp"

namespace yonder::doctor {

#ifdef YONDER_WITH_RDMA_CORE

namespace {

std::string first_line_in(const std::string& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

void add_roce_facts(ibv_context* context, int gid_count, Port& port) {
  const std::string place = base::concat(port.device, "/ports/", port.number);
  for (int index = 0; index < gid_count; ++index) {
    ibv_gid gid{};
    if (ibv_query_gid(context, port.number, index, &gid) != 0 || gid.global.interface_id == 0) {
      continue;
    }
    std::array<char, INET6_ADDRSTRLEN> text{};
    const std::string address = inet_ntop(AF_INET6, &gid, text.data(), text.size());
    if (!address.starts_with("fe80:")) {
      port.gids.push_back(base::concat(
          index, ": ", address.substr(address.starts_with("::ffff:") ? 7 : 0), " (",
          first_line_in(base::concat("/sys/class/infiniband/", place, "/gid_attrs/types/", index)),
          ")"));
    }
  }
  // The folder exists only once an administrator has made it, in order to set something.
  port.traffic_class = first_line_in("/sys/kernel/config/rdma_cm/" + place + "/default_roce_tos");
}

void add_ports(ibv_device* device, RdmaFacts& facts) {
  const std::string name = ibv_get_device_name(device);
  const std::unique_ptr<ibv_context, decltype(&ibv_close_device)> opened(ibv_open_device(device),
                                                                         &ibv_close_device);
  ibv_device_attr attributes{};
  if (!opened || ibv_query_device(opened.get(), &attributes) != 0) {
    facts.trouble = base::system_error("open " + name).what();
    return;
  }
  for (unsigned number = 1; number <= attributes.phys_port_cnt; ++number) {
    if (ibv_port_attr port{}; ibv_query_port(opened.get(), number, &port) == 0) {
      const bool is_roce = port.link_layer == IBV_LINK_LAYER_ETHERNET;
      facts.ports.push_back(
          {name, number, ibv_port_state_str(port.state), is_roce ? "Ethernet" : "InfiniBand"});
      if (is_roce) {
        add_roce_facts(opened.get(), port.gid_tbl_len, facts.ports.back());
      }
    }
  }
}

}  // namespace

RdmaFacts survey_rdma() {
  RdmaFacts facts;
  int count = 0;
  const std::unique_ptr<ibv_device*, decltype(&ibv_free_device_list)> devices(
      ibv_get_device_list(&count), &ibv_free_device_list);
  // ENOSYS means only that the kernel has no RDMA driver loaded.
  if (!devices && errno != ENOSYS) {
    facts.trouble = base::system_error("list RDMA devices").what();
  }
  for (ibv_device* device : std::span(devices.get(), devices ? count : 0)) {
    add_ports(device, facts);
  }
#ifdef YONDER_WITH_FORK_STATUS
  facts.fork_safe = ibv_is_fork_initialized() != IBV_FORK_DISABLED;
#endif
  return facts;
}

#else

RdmaFacts survey_rdma() {
  return {.trouble = "this program was built without rdma-core's headers"};
}

#endif

}  // namespace yonder::doctor

#ifdef YONDER_WITH_RDMA_CORE
#include <infiniband/verbs.h>
#endif

#include <memory>
#include <span>

#include "base/error.hpp"
#include "doctor/facts.hpp"

namespace yonder::doctor {

#ifdef YONDER_WITH_RDMA_CORE

namespace {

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
      facts.ports.push_back(
          {name, number, ibv_port_state_str(port.state),
           port.link_layer == IBV_LINK_LAYER_ETHERNET ? "Ethernet" : "InfiniBand"});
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
  return facts;
}

#else

RdmaFacts survey_rdma() {
  return {.trouble = "this program was built without rdma-core's headers"};
}

#endif

}  // namespace yonder::doctor

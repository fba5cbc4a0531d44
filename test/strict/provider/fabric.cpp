#include "fabric.hpp"

#include <algorithm>
#include <span>
#include <string>

#include "completion_queue.hpp"
#include "domain.hpp"
#include "event_queue.hpp"
#include "passive_endpoint.hpp"

namespace strict {
namespace {

fi_ops& fid_ops() {
  static fi_ops table = basic_ops<Fabric>();
  return table;
}

fi_ops_fabric& fabric_ops() {
  static fi_ops_fabric table = [] {
    fi_ops_fabric ops{};
    ops.size = sizeof ops;
    ops.domain = locked<&Fabric::open_domain>;
    ops.passive_ep = locked<&Fabric::open_passive_endpoint>;
    ops.eq_open = locked<&Fabric::open_event_queue>;
    ops.wait_open = unsupported;
    ops.trywait = locked<&Fabric::try_wait>;
    ops.domain2 = unsupported;
    return ops;
  }();
  return table;
}

}  // namespace

Fabric::Fabric(const fi_fabric_attr& attributes, void* context)
    : Object(std::make_shared<std::mutex>(), FI_CLASS_FABRIC, context, fid_ops()) {
  fid()->ops = &fabric_ops();
  std::string provider = "tcp";
  fi_fabric_attr tcp_attributes{};
  tcp_attributes.name = attributes.name;
  tcp_attributes.prov_name = provider.data();
  tcp_attributes.api_version = tcp_api_version();
  fid_fabric* opened = nullptr;
  check(fi_fabric(&tcp_attributes, &opened, nullptr));
  tcp_.reset(opened);
}

Info Fabric::take_request(const struct fid* handle) {
  const auto found = std::ranges::find_if(
      requests_, [&](const ConnectionRequest& each) { return &each.handle == handle; });
  if (found == requests_.end()) {
    throw Failure(-FI_EINVAL);
  }
  Info tcp_info = std::move(found->tcp_info);
  requests_.erase(found);
  return tcp_info;
}

int Fabric::open_domain(fi_info* info, fid_domain** result, void* context) {
  return hand_over<Domain>(result, *this, *info, context);
}

int Fabric::open_passive_endpoint(fi_info* info, fid_pep** result, void* context) {
  return hand_over<PassiveEndpoint>(result, *this, *info, context);
}

int Fabric::open_event_queue(fi_eq_attr* attributes, fid_eq** result, void* context) {
  return hand_over<EventQueue>(result, *this, *attributes, context);
}

int Fabric::try_wait(struct fid** queues, int count) {
  const auto try_one = [&](auto& queue) {
    if (queue.lock() != lock()) {
      return -FI_EINVAL;
    }
    return queue.may_sleep() ? 0 : -FI_EAGAIN;
  };
  for (struct fid* queue : std::span(queues, static_cast<std::size_t>(count))) {
    if (queue->fclass == FI_CLASS_CQ) {
      check(try_one(CompletionQueue::from(queue)));
    } else if (queue->fclass == FI_CLASS_EQ) {
      check(try_one(EventQueue::from(queue)));
    } else {
      return -FI_EINVAL;
    }
  }
  return 0;
}

}  // namespace strict

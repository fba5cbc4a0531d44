#include "passive_endpoint.hpp"

#include <rdma/fi_endpoint.h>

namespace strict {
namespace {

struct PassiveEndpointOps {
  fi_ops fid = basic_ops<PassiveEndpoint>();
  fi_ops_ep endpoint = no_endpoint_ops();
  fi_ops_cm cm = no_cm_ops();
};

PassiveEndpointOps& passive_endpoint_ops() {
  static PassiveEndpointOps all = [] {
    PassiveEndpointOps ops;
    ops.fid.bind = locked<&PassiveEndpoint::bind>;
    ops.fid.control = locked<&PassiveEndpoint::control>;
    ops.endpoint.getopt = locked<&PassiveEndpoint::get_option>;
    ops.cm.getname = locked<&PassiveEndpoint::get_name>;
    ops.cm.listen = locked<&PassiveEndpoint::listen>;
    ops.cm.reject = locked<&PassiveEndpoint::reject>;
    return ops;
  }();
  return all;
}

}  // namespace

void check_cm_data(const Settings& settings, std::size_t size) {
  if (size > settings.cm_data_size) {
    breach(settings, "FI_OPT_CM_DATA_SIZE", size, " bytes of connection data exceed the limit of ",
           settings.cm_data_size);
  }
}

int read_option(const Settings& settings, int level, int name, void* value, std::size_t* size) {
  if (level != FI_OPT_ENDPOINT || name != FI_OPT_CM_DATA_SIZE) {
    return -FI_ENOPROTOOPT;
  }
  if (std::exchange(*size, sizeof(std::size_t)) < sizeof(std::size_t)) {
    return -FI_ETOOSMALL;
  }
  *static_cast<std::size_t*>(value) = settings.cm_data_size;
  return 0;
}

fi_ops_ep no_endpoint_ops() {
  const auto no_option = [](fid*, int, int, const void*, std::size_t) { return -FI_ENOPROTOOPT; };
  return {sizeof(fi_ops_ep), unsupported, unsupported, no_option,
          unsupported,       unsupported, unsupported, unsupported};
}

fi_ops_cm no_cm_ops() {
  return {sizeof(fi_ops_cm), unsupported, unsupported, unsupported, unsupported,
          unsupported,       unsupported, unsupported, unsupported, unsupported};
}

PassiveEndpoint::PassiveEndpoint(Fabric& fabric, const fi_info& info, void* context)
    : Object(fabric.lock(), FI_CLASS_PEP, context, passive_endpoint_ops().fid),
      fabric_(fabric),
      settings_(read_settings()),
      nic_(&Nic::of(info, settings_)),
      info_(copy_info(&info)),
      listener_(fabric.tcp(), *tcp_under(info)) {
  fid()->ops = &passive_endpoint_ops().endpoint;
  fid()->cm = &passive_endpoint_ops().cm;
}

PassiveEndpoint::~PassiveEndpoint() {
  if (events_) {
    events_->discard(fid()->fid);
  }
  for (const ConnectionRequest& request : fabric_->requests()) {
    if (request.listener == this) {
      fi_reject(listener_.get(), request.tcp_info->handle, nullptr, 0);
    }
  }
  fabric_->requests().remove_if(
      [&](const ConnectionRequest& request) { return request.listener == this; });
}

int PassiveEndpoint::bind(struct fid* target, std::uint64_t /*flags*/) {
  if (target->fclass != FI_CLASS_EQ || EventQueue::from(target).lock() != lock()) {
    return -FI_EINVAL;
  }
  events_.bind(EventQueue::from(target));
  return 0;
}

int PassiveEndpoint::control(int command, void* argument) {
  return command == FI_BACKLOG ? fi_control(&listener_.get()->fid, command, argument) : -FI_ENOSYS;
}

int PassiveEndpoint::get_option(int level, int name, void* value, std::size_t* size) const {
  return read_option(settings_, level, name, value, size);
}

int PassiveEndpoint::get_name(void* address, std::size_t* size) {
  return fi_getname(&listener_.get()->fid, address, size);
}

int PassiveEndpoint::listen() {
  if (!events_) {
    return -FI_ENOEQ;
  }
  listener_.listen(events_->tcp(), *nic_, [this](TcpEvent& event) { on_event(event); });
  return 0;
}

int PassiveEndpoint::reject(struct fid* handle, const void* data, std::size_t size) {
  check_cm_data(settings_, size);
  return fi_reject(listener_.get(), fabric_->take_request(handle)->handle, data, size);
}

void PassiveEndpoint::on_event(TcpEvent& event) {
  if (event.request && nic_->state() == LinkState::failing) {
    fi_reject(listener_.get(), event.request->handle, kLinkDownRejection.data(),
              kLinkDownRejection.size());
    return;
  }
  if (event.request) {
    Info info = copy_info(info_.get());
    set_address(info->dest_addr, info->dest_addrlen, event.request->dest_addr,
                event.request->dest_addrlen);
    fabric_->requests().push_back(
        {{FI_CLASS_CONNREQ, nullptr, nullptr}, this, std::move(event.request)});
    info->handle = &fabric_->requests().back().handle;
    event.request = std::move(info);
  }
  events_->push(fid()->fid, std::move(event));
}

}  // namespace strict

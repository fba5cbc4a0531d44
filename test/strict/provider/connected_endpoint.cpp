#include "connected_endpoint.hpp"

#include <algorithm>

#include "causes.hpp"
#include "passive_endpoint.hpp"

namespace strict {
namespace {

fi_ops_cm& connected_cm_ops() {
  static fi_ops_cm table = [] {
    fi_ops_cm ops = no_cm_ops();
    ops.getname = locked<&ConnectedEndpoint::get_name>;
    ops.getpeer = locked<&ConnectedEndpoint::get_peer>;
    ops.connect = [](fid_ep* handle, const void* address, const void* data, std::size_t size) {
      delay(Endpoint::from(handle).domain().settings().connect_delay_ms);
      return locked<&ConnectedEndpoint::connect, int>(handle, address, data, size);
    };
    ops.accept = locked<&ConnectedEndpoint::accept>;
    ops.shutdown = locked<&ConnectedEndpoint::shut_down>;
    return ops;
  }();
  return table;
}

std::vector<std::byte> copy_of(const void* data, std::size_t size) {
  const auto* bytes = static_cast<const std::byte*>(data);
  return {bytes, bytes + size};
}

Info tcp_info_for(Domain& domain, const fi_info& info) {
  if (info.handle != nullptr) {
    return domain.fabric().take_request(info.handle);
  }
  return domain.network().info_for(info);
}

}  // namespace

ConnectedEndpoint::ConnectedEndpoint(Domain& domain, const fi_info& info, void* context)
    : Endpoint(domain, info, context, connected_cm_ops()),
      connection_(*this, *tcp_info_for(domain, info)) {}

void ConnectedEndpoint::start() {
  if (events() == nullptr) {
    throw Failure(-FI_ENOEQ);
  }
  connection_.enable(events()->tcp(), [this](TcpEvent& event) {
    if (std::ranges::equal(event.data, std::as_bytes(std::span(kLinkDownRejection)))) {
      event = {.error = cause::kLinkDown};
    }
    events()->push(fid()->fid, std::move(event));
  });
}

Connection& ConnectedEndpoint::connection_to(fi_addr_t /*peer*/) {
  if (!connection_.is_connected()) {
    throw Failure(-FI_ENOTCONN);
  }
  return connection_;
}

int ConnectedEndpoint::get_name(void* address, std::size_t* size) {
  return fi_getname(&connection_.tcp()->fid, address, size);
}

int ConnectedEndpoint::get_peer(void* address, std::size_t* size) {
  return fi_getpeer(connection_.tcp(), address, size);
}

int ConnectedEndpoint::connect(const void* address, const void* data, std::size_t size) {
  check_cm_data(domain().settings(), size);
  enable();
  if (address == nullptr || address_size(address) == 0) {
    return -FI_EINVAL;
  }
  return connection_.call(
      [this, peer = copy_of(address, address_size(address)), bytes = copy_of(data, size)] {
        if (domain().nic().state() == LinkState::failing) {
          events()->tcp().raise(&connection_.tcp()->fid, {.error = cause::kLinkDown});
          return 0;
        }
        return fi_connect(connection_.tcp(), peer.data(), bytes.data(), bytes.size());
      });
}

int ConnectedEndpoint::accept(const void* data, std::size_t size) {
  check_cm_data(domain().settings(), size);
  enable();
  return connection_.call([this, bytes = copy_of(data, size)] {
    return fi_accept(connection_.tcp(), bytes.data(), bytes.size());
  });
}

int ConnectedEndpoint::shut_down(std::uint64_t /*flags*/) {
  if (!is_enabled()) {
    return -FI_EOPBADSTATE;
  }
  connection_.shut_down();
  return 0;
}

}  // namespace strict

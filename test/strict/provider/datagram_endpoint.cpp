#include "datagram_endpoint.hpp"

#include <netinet/in.h>

#include "passive_endpoint.hpp"

namespace strict {
namespace {

fi_ops_cm& datagram_cm_ops() {
  static fi_ops_cm table = [] {
    fi_ops_cm ops = no_cm_ops();
    ops.getname = locked<&DatagramEndpoint::get_name>;
    return ops;
  }();
  return table;
}

}  // namespace

DatagramEndpoint::DatagramEndpoint(Domain& domain, const fi_info& info, void* context)
    : Endpoint(domain, info, context, datagram_cm_ops()),
      tcp_info_(domain.network().info_for(info)),
      listener_(domain.network().fabric(), *tcp_info_) {
  // The listener has the port; outgoing connections share only its address.
  static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
  if (tcp_info_->src_addr != nullptr) {
    static_cast<sockaddr_in*>(tcp_info_->src_addr)->sin_port = 0;
  }
}

void DatagramEndpoint::start() {
  if (addresses() == nullptr) {
    throw Failure(-FI_ENOAV);
  }
  listener_.listen(domain().network().hidden_events(), [this](const TcpEvent& event) {
    if (event.request) {
      accept(*event.request);
    }
  });
}

int DatagramEndpoint::get_name(void* address, std::size_t* size) {
  return is_enabled() ? fi_getname(&listener_.get()->fid, address, size) : -FI_EOPBADSTATE;
}

void DatagramEndpoint::accept(fi_info& request) {
  incoming_.remove_if([](const Connection& each) { return each.is_broken(); });
  Connection& connection = incoming_.emplace_back(*this, request);
  connection.enable(domain().network().hidden_events(), nullptr);
  if (fi_accept(connection.tcp(), nullptr, 0) != 0) {
    incoming_.pop_back();
  }
}

Connection& DatagramEndpoint::connection_to(fi_addr_t peer) {
  const sockaddr_storage& address = addresses()->at(peer);
  std::unique_ptr<Connection>& connection = outgoing_[peer];
  if (!connection || connection->is_broken()) {
    auto fresh = std::make_unique<Connection>(*this, *tcp_info_);
    fresh->enable(domain().network().hidden_events(), nullptr);
    check(fi_connect(fresh->tcp(), &address, nullptr, 0));
    connection = std::move(fresh);
  }
  return *connection;
}

}  // namespace strict

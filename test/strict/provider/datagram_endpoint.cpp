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
  listener_.listen(domain().network().hidden_events(), domain().nic(),
                   [this](const TcpEvent& event) {
                     if (event.request) {
                       accept(*event.request);
                     }
                   });
}

int DatagramEndpoint::get_name(void* address, std::size_t* size) {
  return is_enabled() ? fi_getname(&listener_.get()->fid, address, size) : -FI_EOPBADSTATE;
}

// As on a NIC, removing an address does not stop the operations that have been posted to it.
void DatagramEndpoint::forget(const AddressVector& vector, fi_addr_t peer) {
  if (const auto found = outgoing_.find(peer); &vector == addresses() && found != outgoing_.end()) {
    found->second->finish();
  }
}

void DatagramEndpoint::free_broken_connections() {
  incoming_.remove_if([](const Connection& each) { return each.is_broken(); });
  std::erase_if(outgoing_, [](const auto& each) { return each.second->is_broken(); });
}

void DatagramEndpoint::accept(fi_info& request) {
  Connection& connection = incoming_.emplace_back(*this, request);
  connection.enable(domain().network().hidden_events(), nullptr);
  if (fi_accept(connection.tcp(), nullptr, 0) != 0) {
    incoming_.pop_back();
  }
}

Connection& DatagramEndpoint::connection_to(fi_addr_t peer) {
  const sockaddr_storage& address = addresses()->at(peer);
  if (const auto found = outgoing_.find(peer);
      found != outgoing_.end() && !found->second->is_broken()) {
    return *found->second;
  }
  auto fresh = std::make_unique<Connection>(*this, *tcp_info_);
  fresh->enable(domain().network().hidden_events(), nullptr);
  check(
      fresh->call([tcp = fresh->tcp(), address] { return fi_connect(tcp, &address, nullptr, 0); }));
  return *(outgoing_[peer] = std::move(fresh));
}

}  // namespace strict

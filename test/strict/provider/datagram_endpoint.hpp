#pragma once

#include <list>
#include <memory>
#include <unordered_map>

#include "endpoint.hpp"

namespace strict {

/// FI_EP_RDM: listens at its name, and connects to a peer when the program first addresses it.
class DatagramEndpoint final : public Endpoint {
 public:
  DatagramEndpoint(Domain& domain, const fi_info& info, void* context);

  static DatagramEndpoint& from(void* pointer) {
    return dynamic_cast<DatagramEndpoint&>(Endpoint::from(pointer));
  }

  int get_name(void* address, std::size_t* size);
  void forget(const AddressVector& vector, fi_addr_t peer) override;
  void free_broken_connections() override;

 private:
  void start() override;
  Connection& connection_to(fi_addr_t peer) override;
  void accept(fi_info& request);

  Info tcp_info_;
  TcpListener listener_;
  std::unordered_map<fi_addr_t, std::unique_ptr<Connection>> outgoing_;
  std::list<Connection> incoming_;
};

}  // namespace strict

#pragma once

#include "endpoint.hpp"

namespace strict {

/// FI_EP_MSG: one connection, whose events the program sees.
class ConnectedEndpoint final : public Endpoint {
 public:
  ConnectedEndpoint(Domain& domain, const fi_info& info, void* context);

  static ConnectedEndpoint& from(void* pointer) {
    return dynamic_cast<ConnectedEndpoint&>(Endpoint::from(pointer));
  }

  int get_name(void* address, std::size_t* size);
  int get_peer(void* address, std::size_t* size);
  int connect(const void* address, const void* data, std::size_t size);
  int accept(const void* data, std::size_t size);
  int shut_down(std::uint64_t flags);

 private:
  void start() override;
  Connection& connection_to(fi_addr_t peer) override;

  Connection connection_;
};

}  // namespace strict

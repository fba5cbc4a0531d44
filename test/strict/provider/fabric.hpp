#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_eq.h>

#include <list>

#include "object.hpp"
#include "tcp.hpp"

namespace strict {

class PassiveEndpoint;

/// A connection request that the program has neither made an endpoint of nor rejected.
struct ConnectionRequest {
  fid handle;
  PassiveEndpoint* listener;
  Info tcp_info;
};

class Fabric : public Object<Fabric, fid_fabric> {
 public:
  Fabric(const fi_fabric_attr& attributes, void* context);

  [[nodiscard]] fid_fabric& tcp() const { return *tcp_; }
  std::list<ConnectionRequest>& requests() { return requests_; }

  /// Removes the request with this handle, and returns tcp's description of it.
  Info take_request(const struct fid* handle);

  int open_domain(fi_info* info, fid_domain** result, void* context);
  int open_passive_endpoint(fi_info* info, fid_pep** result, void* context);
  int open_event_queue(fi_eq_attr* attributes, fid_eq** result, void* context);
  int try_wait(struct fid** queues, int count);

 private:
  Owned<fid_fabric> tcp_;
  std::list<ConnectionRequest> requests_;
};

}  // namespace strict

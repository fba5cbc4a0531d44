#pragma once

#include <rdma/fi_cm.h>

#include <string_view>

#include "event_queue.hpp"
#include "fabric.hpp"

namespace strict {

/// The data with which a listener refuses a connection while its link fails.
inline constexpr std::string_view kLinkDownRejection = "strict: the link is down";

/// Breaches if the data of fi_connect, fi_accept or fi_reject would be cut, which NICs do silently.
void check_cm_data(const Settings& settings, std::size_t size);

/// fi_getopt, for passive and active endpoints alike.
int read_option(const Settings& settings, int level, int name, void* value, std::size_t* size);

/// Tables in which every call is unsupported.
fi_ops_ep no_endpoint_ops();
fi_ops_cm no_cm_ops();

class PassiveEndpoint : public Object<PassiveEndpoint, fid_pep> {
 public:
  PassiveEndpoint(Fabric& fabric, const fi_info& info, void* context);
  ~PassiveEndpoint();

  int bind(struct fid* target, std::uint64_t flags);
  int control(int command, void* argument);
  int get_option(int level, int name, void* value, std::size_t* size) const;
  int get_name(void* address, std::size_t* size);
  int listen();
  int reject(struct fid* handle, const void* data, std::size_t size);

 private:
  void on_event(TcpEvent& event);

  Use<Fabric> fabric_;
  Use<EventQueue> events_;
  Settings settings_;
  Nic* nic_;
  Info info_;
  TcpListener listener_;
};

}  // namespace strict

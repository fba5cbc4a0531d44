#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "fabric/provider.hpp"

// Decides which providers and NICs a connection may use. It is a pure function of what was found,
// so descriptions of other machines can test it.
namespace yonder::fabric {

/// One provider, on the NICs that a connection spreads over.
struct NicGroup {
  [[nodiscard]] const Offer& offer() const { return members.front().offer; }
  /// Rails are numbered from 0, and go round the NICs.
  [[nodiscard]] const Provider& on_rail(unsigned number) const {
    return members[number % members.size()];
  }
  [[nodiscard]] std::vector<Nic> nics() const;
  [[nodiscard]] std::string nic_names() const;

  std::vector<Provider> members;
  /// The member that has the control connection's address, if one has.
  unsigned first = 0;
  /// It is a software provider at the control connection's address. So whatever address leads a
  /// peer to the control port, through NAT too, also leads to its ports.
  bool follows_control = false;
};

struct Wishes {
  base::Address interface;  ///< This end of the control connection.
  std::span<const std::string> nics{};
};

/// Returns the groups, best first. libfabric lists `at_interface` when it is given the interface's
/// address, and `anywhere` when it is given none.
std::vector<NicGroup> select_providers(std::span<const Provider> at_interface,
                                       std::span<const Provider> anywhere, const Wishes& wishes);

/// Whether the left one is to be tried before the right one.
bool is_preferred(const Offer& left, const Offer& right);

/// Whether a provider of that name always runs on an RDMA NIC.
bool runs_on_nic(std::string_view provider);

/// Returns whether Yonder knows this provider's behaviour, as opposed to merely trying it.
bool is_known(std::string_view provider);

}  // namespace yonder::fabric

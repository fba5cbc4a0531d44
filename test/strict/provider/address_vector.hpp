#pragma once

#include <rdma/fi_domain.h>
#include <sys/socket.h>

#include <unordered_map>

#include "domain.hpp"

namespace strict {

class AddressVector : public Object<AddressVector, fid_av> {
 public:
  AddressVector(Domain& domain, const fi_av_attr& attributes, void* context);

  /// The socket address of a peer. Fails the call if there is none.
  [[nodiscard]] const sockaddr_storage& at(fi_addr_t peer) const;

  int insert(const void* addresses, std::size_t count, fi_addr_t* peers, std::uint64_t flags,
             void* context);
  int remove(const fi_addr_t* peers, std::size_t count, std::uint64_t flags);
  int look_up(fi_addr_t peer, void* address, std::size_t* size) const;

 private:
  Use<Domain> domain_;
  std::unordered_map<fi_addr_t, sockaddr_storage> addresses_;
  fi_addr_t next_peer_ = 0;
};

}  // namespace strict

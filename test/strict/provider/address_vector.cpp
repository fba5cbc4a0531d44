#include "address_vector.hpp"

#include <netdb.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "endpoint.hpp"

namespace strict {
namespace {

const char* address_text(fid_av* /*vector*/, const void* address, char* buffer, std::size_t* size) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(static_cast<const sockaddr*>(address), static_cast<socklen_t>(address_size(address)),
              host.data(), host.size(), port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  const std::string text = join(host.data(), ":", port.data());
  if (*size != 0) {
    buffer[text.copy(buffer, *size - 1)] = '\0';
  }
  *size = text.size() + 1;
  return buffer;
}

struct AddressVectorOps {
  fi_ops fid = basic_ops<AddressVector>();
  fi_ops_av av{};
};

AddressVectorOps& address_vector_ops() {
  static AddressVectorOps all = [] {
    AddressVectorOps ops;
    ops.av.size = offsetof(fi_ops_av, av_set);
    ops.av.insert = locked<&AddressVector::insert>;
    ops.av.insertsvc = unsupported;
    ops.av.insertsym = unsupported;
    ops.av.remove = locked<&AddressVector::remove>;
    ops.av.lookup = locked<&AddressVector::look_up>;
    ops.av.straddr = address_text;
    return ops;
  }();
  return all;
}

}  // namespace

AddressVector::AddressVector(Domain& domain, const fi_av_attr& attributes, void* context)
    : Object(domain.lock(), FI_CLASS_AV, context, address_vector_ops().fid), domain_(domain) {
  fid()->ops = &address_vector_ops().av;
  if (attributes.name != nullptr || (attributes.flags & FI_EVENT) != 0) {
    throw Failure(-FI_ENOSYS);
  }
}

const sockaddr_storage& AddressVector::at(fi_addr_t peer) const {
  const auto found = addresses_.find(peer);
  if (found == addresses_.end()) {
    throw Failure(-FI_EINVAL);
  }
  return found->second;
}

int AddressVector::insert(const void* addresses, std::size_t count, fi_addr_t* peers,
                          std::uint64_t /*flags*/, void* /*context*/) {
  const auto* next = static_cast<const std::byte*>(addresses);
  int inserted = 0;
  for (std::size_t i = 0; i < count; ++i) {
    fi_addr_t peer = FI_ADDR_NOTAVAIL;
    if (const std::size_t size = address_size(next); size != 0) {
      peer = next_peer_++;
      std::memcpy(&addresses_[peer], next, size);
      next += size;
      ++inserted;
    }
    if (peers != nullptr) {
      peers[i] = peer;
    }
  }
  return inserted;
}

int AddressVector::remove(const fi_addr_t* peers, std::size_t count, std::uint64_t /*flags*/) {
  std::size_t removed = 0;
  for (const fi_addr_t peer : std::span(peers, count)) {
    removed += addresses_.erase(peer);
    for (Endpoint* endpoint : domain_->endpoints()) {
      endpoint->forget(*this, peer);
    }
  }
  return removed == count ? 0 : -FI_EINVAL;
}

int AddressVector::look_up(fi_addr_t peer, void* address, std::size_t* size) const {
  const sockaddr_storage& found = at(peer);
  std::memcpy(address, &found, std::min(*size, address_size(&found)));
  *size = address_size(&found);
  return 0;
}

}  // namespace strict

// A plain libfabric program that obeys every mode, in parts that a test can bend.
#pragma once

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#include <array>
#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "process.hpp"

namespace strict_test {

inline constexpr std::uint64_t kAllAccess =
    FI_READ | FI_WRITE | FI_SEND | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE;

/// Throws if a libfabric call that is not under test fails.
void ok(ssize_t result);

struct Closer {
  void operator()(fi_info* info) const { fi_freeinfo(info); }
  template <class Fid>
  void operator()(Fid* handle) const {
    fi_close(&handle->fid);
  }
};
template <class Object>
using Owned = std::unique_ptr<Object, Closer>;

/// Hints that offer every mode.
Owned<fi_info> make_hints(fi_ep_type type = FI_EP_UNSPEC, const char* nic = nullptr);

/// What fi_getinfo finds on loopback, or null.
Owned<fi_info> find(const fi_info& hints);

struct Finished {
  void* context = nullptr;
  int error = 0;
  std::uint64_t flags = 0;
  std::size_t size = 0;
  std::uint64_t data = 0;
  /// What fi_cq_strerror says of a failure.
  std::string words{};
};

struct Event {
  std::uint32_t type = 0;
  int error = 0;
  fid* source = nullptr;
  Owned<fi_info> request;
  std::string data;
  std::string words;
};

using Address = std::array<char, 64>;

/// One side: a domain with its queues and an endpoint.
struct Node {
  /// Without `nic`, it takes the first.
  explicit Node(fi_ep_type type, const char* nic = nullptr);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  [[nodiscard]] bool demands(int bit) const { return (info->domain_attr->mr_mode & bit) != 0; }
  [[nodiscard]] bool is_connected_type() const { return info->ep_attr->type == FI_EP_MSG; }

  Owned<fid_ep> open_endpoint(fi_info& description);
  Address listen();
  void connect(const Address& address, const std::string& data = "");
  void accept(const Event& request, const std::string& data = "");

  /// Reads both queues once, into `finished` and `events`.
  void poll();
  /// Sleeps on the queues' descriptors if fi_trywait allows it.
  void sleep();

  /// Registers, and no more. Null if that fails.
  Owned<fid_mr> register_only(void* pointer, std::size_t size, std::uint64_t access = kAllAccess,
                              fi_hmem_iface iface = FI_HMEM_SYSTEM);
  /// Registers, binds and enables as the modes demand.
  Owned<fid_mr> expose(const Pages& pages, std::uint64_t access = kAllAccess);
  /// How this node names a whole region of a peer.
  fi_rma_iov locate(fid_mr& region, const Pages& pages);

  Owned<fi_info> info;
  Owned<fid_fabric> fabric;
  Owned<fid_eq> event_queue;
  Owned<fid_domain> domain;
  Owned<fid_cq> queue;
  Owned<fid_av> addresses;
  Owned<fid_pep> listener;
  Owned<fid_ep> endpoint;
  fi_addr_t peer = FI_ADDR_UNSPEC;
  std::uint64_t next_key = 100;
  std::vector<std::uint64_t> mapped_keys;
  std::deque<Finished> finished;
  std::deque<Event> events;
};

/// The arguments of fi_readmsg or fi_writemsg.
struct Rma {
  std::uint64_t action = FI_READ;
  std::vector<iovec> local;
  std::vector<void*> descriptors;
  std::vector<fi_rma_iov> remote;
  void* context = nullptr;
  std::uint64_t flags = FI_COMPLETION;
  std::uint64_t data = 0;
};

ssize_t post(Node& node, Rma rma);

}  // namespace strict_test

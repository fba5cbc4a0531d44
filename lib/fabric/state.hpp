#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_eq.h>

#include <deque>
#include <vector>

#include "fabric/endpoint.hpp"
#include "fabric/interprocess_mutex.hpp"
#include "fabric/library.hpp"

// The private state of Domain and Endpoint, which each needs of the other.
namespace yonder::fabric {

/// One posted libfabric operation.
struct Operation {
  /// This comes first, so that a completion's context points to the Operation.
  fi_context2 context;
  /// Null while the operation is unused, and once its endpoint has closed.
  EndpointState* endpoint;
  RmaRequest* request;
};

struct DomainState {
  explicit DomainState(const Provider& chosen);
  ~DomainState();

  void open(const fi_info& chosen);
  void open_completion_queue();
  bool poll();
  void take_failed_completion();
  void on_connection_request(const fi_eq_cm_entry& entry, base::ByteView data);
  [[nodiscard]] EndpointState* find_connecting(const fid* object) const;
  /// Starts listening if need be, and returns the address that dialers connect to.
  base::Bytes listen();

  /// Returns an unused operation, or null if all are in use.
  Operation* take_operation();
  /// Detaches the operations that `endpoint` had posted, so that their completions are ignored.
  void forget(const EndpointState& endpoint);

  const Provider provider;
  const bool confirms_delivery;
  Info info;
  FidPtr<fid_fabric> fabric;
  FidPtr<fid_eq> events;
  FidPtr<fid_domain> domain;
  FidPtr<fid_cq> completions;
  FidPtr<fid_pep> passive;
  std::shared_ptr<Registrar> registrar;
  fi_wait_obj wait_object = FI_WAIT_NONE;
  int wait_fd = -1;  ///< This is set only for FI_WAIT_FD.
  /// Only a host-only domain has one, for its single endpoint.
  std::unique_ptr<InterprocessMutex> provider_mutex;

  /// The completion queue has this size too, so it cannot overrun.
  std::size_t max_operations = 0;
  std::deque<Operation> operations;
  std::vector<Operation*> free_operations;
  /// Operations of closed endpoints. The queue may still name them, so they are not reused until it
  /// has run empty.
  std::vector<Operation*> abandoned;
  std::size_t in_flight = 0;
  std::vector<EndpointState*> connecting;
  std::vector<EndpointState*> backlogged;
};

struct EndpointState {
  /// Reads the peer's fence word once, to check a connection for which the provider gives no event.
  struct Probe final : RmaRequest {
    explicit Probe(EndpointState& owner) : endpoint(owner) {}
    void on_complete() override { endpoint.observer.on_endpoint_usable(); }
    EndpointState& endpoint;
  };

  EndpointState(DomainState& owner, Endpoint::Observer& events) : domain(owner), observer(events) {}
  ~EndpointState();

  void open(fi_info& info);
  void accept(fi_info& request);
  void come_up();
  void become_usable();
  void insert_peer(base::ByteView address);
  void fail(const Error& error);
  /// Makes the reads that are under way fail. See hang_up.hpp.
  void break_reads();

  void start(RmaRequest& request);
  void enqueue(RmaRequest& request);
  /// Posts requests until the provider is full. Returns whether the backlog is now empty.
  bool post_backlog();
  ssize_t post_next_part(RmaRequest& request, Operation& operation);
  void complete(RmaRequest& request);

  DomainState& domain;
  Endpoint::Observer& observer;
  FidPtr<fid_av> addresses;
  FidPtr<fid_ep> endpoint;
  std::shared_ptr<Registrar> registrar;
  fi_addr_t peer = 0;
  base::Bytes peer_name;  ///< The peer's address in the address vector, for FI_EP_RDM.
  base::Secret cookie{};
  bool dialer = false;
  bool up = false;
  bool has_peer_info = false;
  bool broken = false;

  /// Where a completion does not prove that a write was delivered, the writer then reads a word.
  /// Peers read the first of these words, and our own such reads land in the second.
  std::array<std::uint64_t, 2> fence_words{};
  std::unique_ptr<Mr> fence_region;
  RemoteKey peer_fence_key;
  ImportedKey peer_fence;
  Probe probe{*this};

  std::uint64_t max_message = 0;
  std::size_t max_in_flight = 0;
  std::size_t in_flight = 0;
  std::size_t failed_operations = 0;  ///< These are still included in in_flight.
  RmaRequest* backlog_head = nullptr;
  RmaRequest* backlog_tail = nullptr;
  bool listed_as_backlogged = false;
};

base::Bytes name_of(fid& object);

}  // namespace yonder::fabric

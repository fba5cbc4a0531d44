#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_eq.h>

#include <deque>
#include <vector>

#include "fabric/endpoint.hpp"
#include "fabric/library.hpp"
#include "fabric/turnstile.hpp"

// What Domain and Endpoint know of each other, kept from the layers above.
namespace yonder::fabric {

/// One posted libfabric operation.
struct Operation {
  fi_context2 context;      ///< First, so that a completion leads back here.
  EndpointState* endpoint;  ///< Null while it is free, and once its endpoint has closed.
  Request* request;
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
  /// The address that dialers connect to.
  base::Bytes listen();

  /// Null when all are in use.
  Operation* take_operation();
  /// Disowns what `endpoint` had posted.
  void forget(const EndpointState& endpoint);

  const Provider provider;
  const bool confirms_delivery;
  Info info;
  Handle<fid_fabric> fabric;
  Handle<fid_eq> events;
  Handle<fid_domain> domain;
  Handle<fid_cq> completions;
  Handle<fid_pep> passive;
  std::shared_ptr<Registrar> registrar;
  fi_wait_obj wait_object = FI_WAIT_NONE;
  int wait_fd = -1;                      ///< With FI_WAIT_FD.
  std::unique_ptr<Turnstile> turnstile;  ///< Of the one endpoint of a host-only domain.

  /// Also the completion queue's size, which therefore cannot overrun.
  std::size_t max_operations = 0;
  std::deque<Operation> operations;
  std::vector<Operation*> free_operations;
  /// Of closed endpoints. The queue may still name them, so they rest until it has run empty.
  std::vector<Operation*> abandoned;
  std::size_t in_flight = 0;
  std::vector<EndpointState*> connecting;
  std::vector<EndpointState*> backlogged;
};

struct EndpointState {
  /// Reads the peer's fence word once, to prove a path that has no connection event.
  struct Probe final : Request {
    explicit Probe(EndpointState& owner) : endpoint(owner) {}
    void on_complete() override { endpoint.listener.on_endpoint_usable(); }
    EndpointState& endpoint;
  };

  EndpointState(DomainState& owner, Endpoint::Listener& events) : domain(owner), listener(events) {}
  ~EndpointState();

  void open(fi_info& info);
  void accept(fi_info& request);
  void come_up();
  void become_usable();
  void insert_peer(base::ByteView address);
  void fail(const Error& error);
  /// Makes the reads that are under way fail. See hang_up.hpp.
  void break_reads();

  void start(Request& request);
  void enqueue(Request& request);
  /// Posts until the backlog is empty, which it returns, or the provider is full.
  bool post_backlog();
  ssize_t post_next_part(Request& request, Operation& operation);
  void complete(Request& request);

  DomainState& domain;
  Endpoint::Listener& listener;
  Handle<fid_av> addresses;
  Handle<fid_ep> endpoint;
  std::shared_ptr<Registrar> registrar;
  fi_addr_t peer = 0;
  base::Bytes peer_name;  ///< As inserted, for an endpoint without a connection.
  base::Secret cookie{};
  bool dialer = false;
  bool up = false;
  bool met = false;
  bool broken = false;

  /// Peers read the first word after a write, where nothing else proves delivery. Our own such
  /// reads land in the second.
  std::array<std::uint64_t, 2> fence_words{};
  std::unique_ptr<Registered> fence_region;
  RemoteKey peer_fence_key;
  ImportedKey peer_fence;
  Probe probe{*this};

  std::uint64_t max_message = 0;
  std::size_t max_in_flight = 0;
  std::size_t in_flight = 0;
  std::size_t failed_operations = 0;  ///< They stay counted as in flight.
  Request* backlog_head = nullptr;
  Request* backlog_tail = nullptr;
  bool listed_as_backlogged = false;
};

base::Bytes name_of(fid& object);

}  // namespace yonder::fabric

#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_eq.h>

#include <atomic>
#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "base/gate.hpp"
#include "base/mutex.hpp"
#include "base/signals.hpp"
#include "fabric/interprocess_mutex.hpp"
#include "fabric/library.hpp"
#include "fabric/own_sockets.hpp"
#include "fabric/quirks.hpp"
#include "fabric/registrar.hpp"

// The libfabric objects of a Rail, which its endpoints use too.
namespace yonder::fabric {

struct EndpointGroup;
struct PostedOperation;

/// A peer keeps at most this many operations in flight on an RDMA NIC: 8 MiB in pages of 4 KiB.
constexpr std::size_t max_rdma_operations = 2048;

/// Posts operations on a rail, and is told how they end.
class Poster {
 public:
  virtual ~Poster() = default;

  virtual void on_completion(const PostedOperation& operation) = 0;
  /// Call `cause` only while the operation's endpoint is open, because rxm crashes without one.
  virtual void on_failure(const PostedOperation& operation,
                          const std::function<std::string()>& cause) = 0;
  virtual void on_queue_failure(const Error& why) = 0;
  /// Posts requests until the provider is full. Returns whether the backlog is now empty.
  virtual bool post_backlog() = 0;
};

/// An endpoint that waits for its connection events.
class Connector {
 public:
  virtual ~Connector() = default;

  /// Takes the request if `data` has this endpoint's secret.
  virtual bool try_accept(fid_pep& listener, Info& request, base::ByteView data) = 0;
  [[nodiscard]] virtual bool is_named_by(const fid* object) const = 0;
  virtual void on_connected() = 0;
  virtual void on_refused(const Error& error) = 0;
};

/// One posted libfabric operation.
struct PostedOperation {
  /// This comes first, so that a completion's context points to the whole object.
  fi_context2 context;
  /// Null while the operation is unused, and once its endpoint has closed.
  Poster* poster;
  void* request;
  bool write;
};

struct RailState {
  /// Lets the polling thread into the provider. It converts to false if another thread is there.
  class Access {
   public:
    explicit Access(RailState& rail)
        : pass_(rail.quirks.sets_up_beside_polling ? nullptr : &rail.gate),
          lock_(pass_ ? rail.provider_mutex.get() : nullptr) {}

    explicit operator bool() const { return pass_ && lock_; }

   private:
    base::Gate::Pass pass_;
    InterprocessMutex::TryLock lock_;
    OwnSockets own_sockets_;
  };

  /// Surrounds the calls that open, connect and close endpoints, on the executor.
  class Setup {
   public:
    explicit Setup(RailState& rail);

   private:
    base::SignalGuard signals_;
    OwnSockets own_sockets_;
    std::optional<base::Lock<base::Mutex>> exclusive_;
    std::optional<base::Gate::Closed> pause_;
  };

  RailState(const Provider& chosen, base::PortRange ports);
  ~RailState();

  /// Starts listening if need be, and returns the address that dialers connect to.
  base::Bytes listen() EXCLUDES(listen_mutex);

  /// Calls `open` with the rail's attributes, and again with the next of the data ports for as long
  /// as it finds its port in use.
  void on_data_port(const std::function<void(fi_info&)>& open);
  /// Returns the result of opening an endpoint, or throws if it says that a limit was reached.
  [[nodiscard]] int name_limit(int result) const;

  bool poll_completions();
  void poll_events();
  /// Returns an unused operation, or null if all are in use.
  PostedOperation* take_operation();
  [[nodiscard]] bool has_spare_operation() const {
    return !free_operations.empty() || operations.size() < max_operations;
  }
  /// Detaches the operations of a closed endpoint, so that their completions are ignored.
  void forget(const Poster& poster);

  const Provider provider;
  const Quirks quirks;
  const bool confirms_delivery;
  const base::PortRange data_ports;
  /// A read may be posted right behind the writes that it is to flush.
  bool reads_follow_writes = false;
  Info info;
  FidPtr<fid_fabric> fabric;
  FidPtr<fid_eq> events;
  FidPtr<fid_domain> domain;
  FidPtr<fid_cq> completions;
  std::shared_ptr<Registrar> registrar;
  fi_wait_obj wait_object = FI_WAIT_NONE;
  int wait_fd = -1;  ///< This is set only for FI_WAIT_FD.
  /// The completion queue has this size too, so it cannot overrun.
  std::size_t max_operations = 0;

  base::Mutex listen_mutex;
  FidPtr<fid_pep> passive GUARDED_BY(listen_mutex);
  base::Bytes passive_name GUARDED_BY(listen_mutex);

  base::Mutex setup_mutex;
  base::Gate gate;
  base::Gate event_gate;  ///< See Quirks::closing_pauses_events.
  /// Only a host-only rail has one, for its single endpoint. It changes only during a Setup.
  std::unique_ptr<InterprocessMutex> provider_mutex;

  // Only the polling thread uses the rest.
  /// The endpoint that new connections share.
  std::shared_ptr<EndpointGroup> shared;
  std::deque<PostedOperation> operations;
  std::vector<PostedOperation*> free_operations;
  /// Operations of closed endpoints. The queue may still name them, so they are not reused until it
  /// has run empty.
  std::vector<PostedOperation*> abandoned;
  std::size_t in_flight = 0;
  std::size_t setups = 0;  ///< How many of its endpoints have work on the executor.
  std::vector<Connector*> connecting;
  std::vector<Poster*> backlogged;

 private:
  void open(const fi_info& chosen);
  void open_completion_queue();
  void take_failed_completion();
  void fail_all_operations(const Error& why);
  void on_connection_request(const fi_eq_cm_entry& entry, base::ByteView data);
  [[nodiscard]] Connector* find_connecting(const fid* object) const;

  std::atomic<unsigned> next_port_ = 0;
};

base::Bytes name_of(fid& object);

}  // namespace yonder::fabric

#pragma once

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>

#include <span>

#include "address_vector.hpp"
#include "completion_queue.hpp"
#include "connection.hpp"
#include "event_queue.hpp"
#include "inbox.hpp"

namespace strict {

/// The arguments of any call that moves data.
struct Call {
  /// FI_READ, FI_WRITE, FI_SEND or FI_RECV.
  std::uint64_t action = 0;
  std::span<const iovec> local;
  void* const* descriptors = nullptr;
  std::span<const fi_rma_iov> remote;
  fi_addr_t peer = FI_ADDR_UNSPEC;
  void* context = nullptr;
  std::uint64_t data = 0;
  std::uint64_t flags = 0;
  /// Calls without a flags argument add those of the endpoint.
  bool adds_default_flags = true;
  /// fi_inject and its kin never complete successfully.
  bool silent = false;
};

inline bool is_rma(const Call& call) { return call.action == FI_READ || call.action == FI_WRITE; }

inline std::size_t size_of(const Call& call) {
  std::size_t size = 0;
  for (const iovec& range : call.local) {
    size += range.iov_len;
  }
  return size;
}

fi_ops_rma& rma_calls();
fi_ops_msg& message_calls();

/// What connected and datagram endpoints share: the rules of posting, and completions.
class Endpoint : public Object<Endpoint, fid_ep> {
 public:
  virtual ~Endpoint();

  [[nodiscard]] Domain& domain() const { return *domain_; }
  Inbox& inbox() { return *inbox_; }

  void complete(const Completion& completion);
  /// Frees the queue entry and context of an operation that the program will hear no more of.
  void retire(const Completion& completion);

  /// The program has removed `peer` from an address vector, which may be another endpoint's.
  virtual void forget(const AddressVector& /*vector*/, fi_addr_t /*peer*/) {}
  virtual void free_broken_connections() {}

  void delay_close() const;
  void check_close() const;
  int bind(struct fid* target, std::uint64_t flags);
  int control(int command, void* argument);
  int get_option(int level, int name, void* value, std::size_t* size) const;
  int set_option(int level, int name, const void* value, std::size_t size);
  int cancel(void* context);
  int post(const Call& call);

 protected:
  Endpoint(Domain& domain, const fi_info& info, void* context, fi_ops_cm& cm_ops);

  [[nodiscard]] EventQueue* events() const { return events_.get(); }
  [[nodiscard]] AddressVector* addresses() const { return addresses_.get(); }
  [[nodiscard]] bool is_enabled() const { return enabled_; }
  void enable();

 private:
  /// The transmit or the receive side.
  struct Side {
    Use<CompletionQueue> queue;
    std::uint64_t default_flags = 0;
    bool selective = false;
  };

  virtual void start() = 0;
  /// Fails the call if the peer cannot be reached.
  virtual Connection& connection_to(fi_addr_t peer) = 0;

  [[nodiscard]] Operation prepare(const Call& call, std::uint64_t flags, const Side& side);
  int transmit(const Call& call, Operation operation);
  int complete_at_once(const Call& call, std::uint64_t flags);
  /// Returns the bytes that are now in flight for the call.
  std::size_t count(const Call& call);

  Use<Domain> domain_;
  Use<EventQueue> events_;
  Use<AddressVector> addresses_;
  Side transmit_;
  Side receive_;
  std::size_t transmit_limit_;
  std::size_t transmits_ = 0;
  bool enabled_ = false;
  std::unique_ptr<Inbox> inbox_;
};

}  // namespace strict

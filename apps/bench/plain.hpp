#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>

#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "base/random.hpp"
#include "bench/shape.hpp"
#include "fabric/library.hpp"
#include "yonder/context.hpp"
#include "yonder/descriptor.hpp"
#include "yonder/span.hpp"

/// The reference: libfabric as a careful user would drive it by hand. One connected endpoint, no
/// locks, no wait objects, memory registered once, a deep queue, and both ends busy-polling.
namespace yonder::bench {

/// Where the owner's end listens, and what it wants to hear.
struct PlainInvitation {
  base::Bytes address;
  base::Secret secret{};
};

class PlainEnd {
 public:
  /// On the interface of `host`, which is the owner's for both ends. Throws ErrorCode::no_provider
  /// if the provider has no connected endpoints there.
  PlainEnd(const std::string& provider, const std::string& host, bool is_owner);

  // The owner's calls.
  PlainInvitation listen();
  RemoteKey accept(Span memory);
  void poll();
  /// How long fi_mr_reg takes for all of these.
  Duration time_registrations(std::span<const RegionSpec> regions);

  // The initiator's calls.
  void connect(const PlainInvitation& invitation, Span memory);
  /// One operation for each piece. Returns once the bytes are at their destination.
  void move(Direction operation, const PageSelection& selection, const RemoteKey& remote);

 private:
  void open_endpoint(fi_info& info, Span memory);
  fabric::Info await_event(std::uint32_t wanted);
  void post(Direction operation, std::byte* local, fi_rma_iov remote, bool is_last);
  void await_completions();
  std::size_t reap();

  fabric::Info info_;
  fabric::FidPtr<fid_fabric> fabric_;
  fabric::FidPtr<fid_eq> events_;
  fabric::FidPtr<fid_pep> listener_;
  fabric::FidPtr<fid_domain> domain_;
  fabric::FidPtr<fid_cq> completions_;
  std::vector<fi_context2> contexts_;
  std::vector<void*> free_contexts_;
  // A registration outlives the endpoint that may still use it, unless it is bound to it.
  fabric::FidPtr<fid_mr> domain_registration_;
  fabric::FidPtr<fid_ep> endpoint_;
  fabric::FidPtr<fid_mr> endpoint_registration_;
  std::byte* memory_ = nullptr;
  void* descriptor_ = nullptr;
  RemoteKey own_key_;
  base::Secret secret_{};
};

}  // namespace yonder::bench

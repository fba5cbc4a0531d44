#include "domain.hpp"

#include "address_vector.hpp"
#include "completion_queue.hpp"
#include "connected_endpoint.hpp"
#include "datagram_endpoint.hpp"
#include "region.hpp"

namespace strict {
namespace {

// Three commands of fi_cxi_ext.h, which only a libfabric with that provider installs.
constexpr int kCxiCommands = -(0xccc << 16);
constexpr int kCxiSetMatchEvents = kCxiCommands + 3;
constexpr int kCxiSetOptimizedRegions = kCxiCommands + 5;
constexpr int kCxiSetKeyCache = kCxiCommands + 7;

std::size_t tx_size_of(const fi_info& info) {
  return info.tx_attr == nullptr ? 0 : info.tx_attr->size;
}

int register_slowly(fid* domain, const fi_mr_attr* attributes, std::uint64_t flags,
                    fid_mr** result) {
  const Settings& settings = Domain::from(domain).settings();
  if (attributes->iov_count > 0 &&
      registered_range(*attributes, flags).iov_len > settings.mr_delay_over) {
    delay(settings.mr_delay_ms);
  }
  return locked<&Domain::register_memory, int>(domain, attributes, flags, result);
}

int register_ranges(fid* domain, const iovec* ranges, std::size_t count, std::uint64_t access,
                    std::uint64_t offset, std::uint64_t requested_key, std::uint64_t flags,
                    fid_mr** result, void* context) {
  fi_mr_attr attributes{};
  attributes.mr_iov = ranges;
  attributes.iov_count = count;
  attributes.access = access;
  attributes.offset = offset;
  attributes.requested_key = requested_key;
  attributes.context = context;
  return register_slowly(domain, &attributes, flags, result);
}

int register_range(fid* domain, const void* address, std::size_t size, std::uint64_t access,
                   std::uint64_t offset, std::uint64_t requested_key, std::uint64_t flags,
                   fid_mr** result, void* context) {
  const iovec range = range_of(address, size);
  return register_ranges(domain, &range, 1, access, offset, requested_key, flags, result, context);
}

struct DomainOps {
  fi_ops fid = basic_ops<Domain>();
  fi_ops_domain domain{};
  fi_ops_mr mr{sizeof mr, register_range, register_ranges, register_slowly};
};

DomainOps& domain_ops() {
  static DomainOps all = [] {
    DomainOps ops;
    ops.fid.control = locked<&Domain::control>;
    ops.domain.size = sizeof ops.domain;
    ops.domain.av_open = locked<&Domain::open_address_vector>;
    ops.domain.cq_open = locked<&Domain::open_completion_queue>;
    ops.domain.endpoint = locked<&Domain::open_endpoint>;
    ops.domain.scalable_ep = unsupported;
    ops.domain.cntr_open = unsupported;
    ops.domain.poll_open = unsupported;
    ops.domain.stx_ctx = unsupported;
    ops.domain.srx_ctx = unsupported;
    ops.domain.query_atomic = unsupported;
    ops.domain.query_collective = unsupported;
    ops.domain.endpoint2 = unsupported;
    return ops;
  }();
  return all;
}

}  // namespace

Domain::Domain(Fabric& fabric, const fi_info& info, void* context)
    : Object(fabric.lock(), FI_CLASS_DOMAIN, context, domain_ops().fid),
      fabric_(fabric),
      settings_(narrowed(read_settings(), info)),
      tx_size_(tx_size_of(info)),
      network_(fabric.tcp(), info, Nic::of(info, settings_)) {
  fid()->ops = &domain_ops().domain;
  fid()->mr = &domain_ops().mr;
}

void Domain::progress() {
  late_writes_.land_due();
  network_.hidden_events().dispatch();
  network_.move_frames();
  if (network_.take_breaks()) {
    for (Endpoint* endpoint : endpoints_) {
      endpoint->free_broken_connections();
    }
  }
}

void Domain::check_close() const {
  Object::check_close();
  keys_.check_all_unmapped();
}

int Domain::control(int command, void* argument) {
  if (command == FI_MAP_RAW_MR && demands(settings_, FI_MR_RAW)) {
    keys_.map_raw(*static_cast<struct fi_mr_map_raw*>(argument));
  } else if (command == FI_UNMAP_KEY && demands(settings_, FI_MR_RAW)) {
    keys_.unmap(*static_cast<std::uint64_t*>(argument));
  } else if (settings_.cxi_controls &&
             (command == kCxiSetMatchEvents || command == kCxiSetOptimizedRegions ||
              command == kCxiSetKeyCache)) {
    if (command == kCxiSetKeyCache) {
      settings_.key_cache = settings_.key_cache && *static_cast<const bool*>(argument);
    }
    nic().add(Counter::cxi_controls);
  } else {
    return -FI_ENOSYS;
  }
  return 0;
}

int Domain::open_address_vector(fi_av_attr* attributes, fid_av** result, void* context) {
  return hand_over<AddressVector>(result, *this, *attributes, context);
}

int Domain::open_completion_queue(fi_cq_attr* attributes, fid_cq** result, void* context) {
  return hand_over<CompletionQueue>(result, *this, *attributes, context);
}

int Domain::open_endpoint(fi_info* info, fid_ep** result, void* context) {
  if (settings_.domain_limits_tx_size && tx_size_of(*info) > tx_size_) {
    refuse(-FI_ENODATA, join("fi_endpoint asks for a transmit queue of ", tx_size_of(*info),
                             ", but on verbs the ", tx_size_, " given to fi_domain are the limit"));
  }
  if (info->ep_attr->type == FI_EP_MSG && settings_.offers_msg) {
    return hand_over<ConnectedEndpoint>(result, *this, *info, context);
  }
  if (info->ep_attr->type == FI_EP_RDM && settings_.offers_rdm) {
    return hand_over<DatagramEndpoint>(result, *this, *info, context);
  }
  return -FI_EINVAL;
}

int Domain::register_memory(const fi_mr_attr* attributes, std::uint64_t flags, fid_mr** result) {
  return hand_over<Region>(result, *this, *attributes, flags);
}

}  // namespace strict

#include "region.hpp"

#include "domain.hpp"
#include "endpoint.hpp"

namespace strict {
namespace {

// FI_MR_DMABUF and fi_mr_dmabuf, which 1.17 does not name.
constexpr std::uint64_t kDmabufFlag = std::uint64_t{1} << 40;
struct DmabufRange {
  int file;
  std::uint64_t offset;
  std::size_t size;
  std::byte* base;
};

// Later headers have it in a union with mr_iov.
const DmabufRange& dmabuf_of(const fi_mr_attr& attributes) {
  return *static_cast<const DmabufRange*>(static_cast<const void*>(attributes.mr_iov));
}

std::shared_ptr<Memory> map_dmabuf(const Settings& settings, const DmabufRange& range) {
  auto memory = std::make_shared<Memory>(range.file, range.offset, range.size);
  // cxi before 2.5 takes the description for an iovec, and so registers none of the memory.
  if (settings.dmabuf == Dmabuf::misread) {
    memory->close();
  }
  return memory;
}

fi_ops& region_ops() {
  static fi_ops table = [] {
    fi_ops ops = basic_ops<Region>();
    ops.bind = locked<&Region::bind>;
    ops.control = locked<&Region::control>;
    return ops;
  }();
  return table;
}

const char* hmem_rule(const Settings& settings) {
  return demands(settings, FI_MR_HMEM) ? "FI_MR_HMEM" : "FI_HMEM";
}

void check_host_memory(const Settings& settings, const iovec& range) {
  if (quick_kind_of(range.iov_base) == MemoryKind::simulated_device) {
    breach(settings, hmem_rule(settings), "device memory at ", range.iov_base,
           " is registered as host memory; use fi_mr_regattr with iface and device");
  }
  if (demands(settings, FI_MR_ALLOCATED) && !is_allocated(range.iov_base, range.iov_len)) {
    breach(settings, "FI_MR_ALLOCATED", "the ", range.iov_len, " bytes registered at ",
           range.iov_base, " are not all mapped and accessible");
  }
}

void check_device_memory(const Settings& settings, const iovec& range) {
  const MemoryKind kind = kind_of(range.iov_base);
  if (kind == MemoryKind::host) {
    breach(settings, hmem_rule(settings), "host memory at ", range.iov_base,
           " is registered as device memory");
  }
  if (kind != MemoryKind::simulated_device) {
    throw Failure(-FI_ENOSYS);
  }
  if (!settings.hmem) {
    breach(settings, "FI_HMEM", "device memory at ", range.iov_base,
           " is registered in a domain without the FI_HMEM capability, so as host memory");
  }
}

}  // namespace

iovec registered_range(const fi_mr_attr& attributes, std::uint64_t flags) {
  if ((flags & kDmabufFlag) == 0) {
    return *attributes.mr_iov;
  }
  const DmabufRange& range = dmabuf_of(attributes);
  // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): the flag says it is no iovec
  return {range.base + range.offset, range.size};
}

std::shared_ptr<Memory> map_range(const Settings& settings, const iovec& range, bool on_device) {
  void* const address =
      on_device && misplaces_devices(settings) ? misplaced(range.iov_base) : range.iov_base;
  return std::make_shared<Memory>(address, range.iov_len, on_device);
}

Region::Region(Domain& domain, const fi_mr_attr& attributes, std::uint64_t flags)
    : Object(domain.lock(), FI_CLASS_MR, attributes.context, region_ops()),
      domain_(domain),
      access_(attributes.access),
      requested_key_(attributes.requested_key),
      is_dmabuf_((flags & kDmabufFlag) != 0) {
  const Settings& settings = domain.settings();
  if (is_dmabuf_ && settings.dmabuf == Dmabuf::off) {
    throw Failure(-FI_ENOSYS);
  }
  if (attributes.iov_count > 1) {
    breach(settings, "mr_iov_limit", "a region has ", attributes.iov_count, " ranges; 1 fits");
  }
  const iovec range = attributes.iov_count == 0 ? iovec{} : registered_range(attributes, flags);
  if (range.iov_len == 0 || attributes.offset != 0) {
    throw Failure(-FI_EINVAL);
  }
  const bool on_device = attributes.iface != FI_HMEM_SYSTEM;
  if (on_device) {
    check_device_memory(settings, range);
  } else {
    check_host_memory(settings, range);
  }
  key_ = domain.keys().choose(requested_key_, access_);
  if (domain.faults().fails_registration(range.iov_len, on_device)) {
    throw Failure(-FI_ENOMEM);
  }
  address_ = number_of(range.iov_base);
  size_ = range.iov_len;
  memory_ = is_dmabuf_ ? map_dmabuf(settings, dmabuf_of(attributes))
                       : map_range(settings, range, on_device);
  fid()->mem_desc = domain.regions().add(*this);
  // A key that the provider picks exists only once the region is enabled, as on cxi.
  const bool known = !demands(settings, FI_MR_PROV_KEY) && !demands(settings, FI_MR_RAW);
  fid()->key = known ? key_ : FI_KEY_NOTAVAIL;
  if (!demands(settings, FI_MR_ENDPOINT)) {
    enable();
  }
  Nic& nic = domain.nic();
  nic.add(Counter::registrations);
  nic.add(Counter::device_registrations, on_device ? 1 : 0);
  nic.add(Counter::dmabuf_registrations, is_dmabuf_ ? 1 : 0);
  nic.add(Counter::open_regions);
}

Region::~Region() {
  domain_->late_writes().land_in(*memory_);
  domain_->regions().remove(*this, fid()->mem_desc);
  domain_->nic().subtract(Counter::open_regions);
}

int Region::bind(struct fid* target, std::uint64_t flags) {
  const Settings& settings = domain_->settings();
  if (!demands(settings, FI_MR_ENDPOINT) || target->fclass != FI_CLASS_EP) {
    return -FI_ENOSYS;
  }
  if (endpoint_) {
    breach(settings, "FI_MR_ENDPOINT", "the region is already bound to an endpoint");
  }
  Endpoint& endpoint = Endpoint::from(target);
  if (flags != 0 || &endpoint.domain() != domain_.get()) {
    return -FI_EINVAL;
  }
  endpoint_.bind(endpoint);
  return 0;
}

int Region::control(int command, void* argument) {
  const Settings& settings = domain_->settings();
  if (command == FI_ENABLE && demands(settings, FI_MR_ENDPOINT)) {
    if (!endpoint_) {
      breach(settings, "FI_MR_ENDPOINT", "fi_mr_enable is called before fi_mr_bind");
    }
    enable();
    return 0;
  }
  if (command == FI_GET_RAW_MR && demands(settings, FI_MR_RAW)) {
    if (!enabled_) {
      breach(settings, "FI_MR_ENDPOINT", "fi_mr_raw_attr is called before fi_mr_enable");
    }
    const auto& attributes = *static_cast<struct fi_mr_raw_attr*>(argument);
    if (attributes.base_addr != nullptr) {
      *attributes.base_addr = demands(settings, FI_MR_VIRT_ADDR) ? address_ : 0;
    }
    return domain_->keys().export_raw(key_, attributes);
  }
  return -FI_ENOSYS;
}

const char* Region::objection_to(const Endpoint& endpoint) const {
  if (!enabled_) {
    return endpoint_ ? "is not enabled by fi_mr_enable" : "is not bound by fi_mr_bind";
  }
  return endpoint_ && endpoint_.get() != &endpoint ? "is bound to another endpoint" : nullptr;
}

void Region::enable() {
  enabled_ = true;
  if (!demands(domain_->settings(), FI_MR_RAW)) {
    fid()->key = key_;
  }
}

}  // namespace strict

#include "region_table.hpp"

#include <atomic>

#include "region.hpp"

namespace strict {
namespace {

// Descriptors are serial numbers, not pointers, so that a closed one never becomes valid again.
constexpr unsigned kSerialBits = 48;
constexpr std::uint64_t kDescriptorTag = 0xde5c;

void* next_descriptor() {
  static std::atomic<std::uint64_t> serial{0};
  return reinterpret_cast<void*>(kDescriptorTag << kSerialBits | ++serial);
}

bool covers(std::uint64_t extent, std::uint64_t base, std::uint64_t start, std::uint64_t size) {
  return start >= base && size <= extent && start - base <= extent - size;
}

const char* name_of(std::uint64_t access) {
  switch (access) {
    case FI_READ:
      return "FI_READ";
    case FI_WRITE:
      return "FI_WRITE";
    case FI_SEND:
      return "FI_SEND";
    default:
      return "FI_RECV";
  }
}

template <class... Parts>
Verdict breached(const char* rule, Parts... detail) {
  return {FI_EINVAL, Breach{rule, join(detail...)}};
}

Verdict denied() { return {FI_EACCES, std::nullopt}; }

}  // namespace

void* RegionTable::add(const Region& region) {
  if (!by_key_.emplace(region.key(), &region).second) {
    throw Failure(-FI_ENOKEY);
  }
  void* descriptor = next_descriptor();
  by_descriptor_[descriptor] = &region;
  return descriptor;
}

void RegionTable::remove(const Region& region, const void* descriptor) {
  by_key_.erase(region.key());
  by_descriptor_.erase(descriptor);
  if (settings_->key_cache && region.allows(FI_REMOTE_READ | FI_REMOTE_WRITE)) {
    const std::uint64_t base = demands(*settings_, FI_MR_VIRT_ADDR) ? region.address() : 0;
    key_cache_[region.key()] = {base, region.size(), region.memory()};
  } else {
    region.memory()->close();
  }
}

Buffer RegionTable::local(const Endpoint& endpoint, std::span<const iovec> ranges,
                          void* const* descriptors, std::uint64_t access) const {
  Buffer buffer;
  for (std::size_t i = 0; i < ranges.size(); ++i) {
    const iovec& range = ranges[i];
    if (range.iov_len == 0) {
      continue;
    }
    if (descriptors == nullptr || descriptors[i] == nullptr) {
      buffer.append(undescribed(range, false), 0, range.iov_len);
      continue;
    }
    const Region& region = described(endpoint, range, descriptors[i], access);
    if (misplaces_devices(*settings_) && region.memory()->is_on_device() && !region.is_dmabuf()) {
      // cxi ignores the descriptor, and maps the address of each operation.
      buffer.append(map_range(*settings_, range, true), 0, range.iov_len);
    } else {
      buffer.append(region.memory(), number_of(range.iov_base) - region.address(), range.iov_len);
    }
  }
  return buffer;
}

Buffer RegionTable::injected(std::span<const iovec> ranges) const {
  Buffer source;
  for (const iovec& range : ranges) {
    if (range.iov_len != 0) {
      source.append(undescribed(range, true), 0, range.iov_len);
    }
  }
  std::vector<std::byte> bytes(source.size());
  check(-source.read(0, bytes));
  Buffer copy;
  if (!bytes.empty()) {
    copy.append(std::make_shared<Memory>(std::move(bytes)), 0, source.size());
  }
  return copy;
}

const Region& RegionTable::described(const Endpoint& endpoint, const iovec& range,
                                     const void* descriptor, std::uint64_t access) const {
  const char* rule = demands(*settings_, FI_MR_LOCAL) ? "FI_MR_LOCAL" : "fi_mr_desc";
  const auto found = by_descriptor_.find(descriptor);
  if (found == by_descriptor_.end()) {
    breach(*settings_, rule, "descriptor ", descriptor,
           number_of(descriptor) >> kSerialBits == kDescriptorTag
               ? " is of a closed region or of another domain"
               : " did not come from fi_mr_desc");
  }
  const Region& region = *found->second;
  if (!covers(region.size(), region.address(), number_of(range.iov_base), range.iov_len)) {
    breach(*settings_, rule, "the descriptor of ", region.size(), " bytes at ",
           Hex{region.address()}, " does not cover the ", range.iov_len, " bytes at ",
           range.iov_base);
  }
  if (!region.allows(access)) {
    breach(*settings_, rule, "the descriptor for ", range.iov_base, " lacks ", name_of(access),
           " access");
  }
  if (const char* objection = region.objection_to(endpoint)) {
    breach(*settings_, "FI_MR_ENDPOINT", "the local region at ", Hex{region.address()}, " ",
           objection);
  }
  return region;
}

std::shared_ptr<Memory> RegionTable::undescribed(const iovec& range, bool injecting) const {
  const bool on_device = quick_kind_of(range.iov_base) == MemoryKind::simulated_device;
  if (on_device && !settings_->hmem) {
    breach(*settings_, "FI_HMEM", "device memory at ", range.iov_base,
           " is passed as host memory, in a domain without the FI_HMEM capability");
  }
  if (on_device && demands(*settings_, FI_MR_HMEM)) {
    breach(*settings_, "FI_MR_HMEM", "device memory at ", range.iov_base,
           injecting ? " is passed to an inject call" : " is passed without a descriptor");
  }
  if (!injecting && demands(*settings_, FI_MR_LOCAL)) {
    breach(*settings_, "FI_MR_LOCAL", "the buffer at ", range.iov_base,
           " is passed without a descriptor");
  }
  return map_range(*settings_, range, on_device);
}

Verdict RegionTable::remote(const Endpoint& endpoint, const fi_rma_iov& segment,
                            std::uint64_t access, Buffer& buffer) const {
  const auto found = by_key_.find(segment.key);
  if (found == by_key_.end()) {
    const auto cached = key_cache_.find(segment.key);
    if (cached == key_cache_.end()) {
      return explain_unknown_key(segment.key);
    }
    const auto& [base, size, memory] = cached->second;
    if (!covers(size, base, segment.addr, segment.len)) {
      return denied();
    }
    buffer.append(memory, segment.addr - base, segment.len);
    return {};
  }
  const Region& region = *found->second;
  if (const char* objection = region.objection_to(endpoint)) {
    return breached("FI_MR_ENDPOINT", "the peer's region with key ", Hex{segment.key}, " ",
                    objection);
  }
  const bool by_address = demands(*settings_, FI_MR_VIRT_ADDR);
  const std::uint64_t base = by_address ? region.address() : 0;
  if (covers(region.size(), base, segment.addr, segment.len)) {
    if (!region.allows(access)) {
      return denied();
    }
    buffer.append(region.memory(), segment.addr - base, segment.len);
    return {};
  }
  if (by_address && covers(region.size(), 0, segment.addr, segment.len)) {
    return breached("FI_MR_VIRT_ADDR", "offset ", Hex{segment.addr},
                    " is used where an address is due; the peer's region is at ",
                    Hex{region.address()});
  }
  if (!by_address && covers(region.size(), region.address(), segment.addr, segment.len)) {
    return breached("FI_MR_VIRT_ADDR", "address ", Hex{segment.addr},
                    " is used where an offset is due; the peer's domain lacks this mode bit");
  }
  return denied();
}

// Any other unknown key may be that of a region since closed, which is no fault of the initiator.
Verdict RegionTable::explain_unknown_key(std::uint64_t key) const {
  if (!demands(*settings_, FI_MR_PROV_KEY)) {
    return denied();
  }
  for (const auto& [issued, region] : by_key_) {
    if (key == region->requested_key()) {
      return breached("FI_MR_PROV_KEY", "the requested key ", Hex{key},
                      " is used instead of the one that fi_mr_key returns");
    }
    if (key == static_cast<std::uint32_t>(issued)) {
      return breached("mr_key_size", "key ", Hex{issued}, " was cut to 4 bytes");
    }
  }
  return denied();
}

}  // namespace strict

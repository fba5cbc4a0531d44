#include "fabric/registrar.hpp"

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <utility>

#include "base/error.hpp"
#include "base/random.hpp"
#include "fabric/library.hpp"
#include "fabric/parameters.hpp"
#include "memory/range.hpp"

namespace yonder::fabric {
namespace {

// The headers that built the library may lack these parts of libfabric's binary interface.
constexpr std::uint64_t dmabuf_flag = std::uint64_t{1} << 40U;    // FI_MR_DMABUF
constexpr std::uint64_t no_cache_flag = std::uint64_t{1} << 60U;  // OFI_MR_NOCACHE
constexpr int first_cxi_option = -(0xccc << 16);
constexpr int cxi_set_mr_match_events = first_cxi_option + 3;
constexpr int cxi_set_optimized_mrs = first_cxi_option + 5;
constexpr int cxi_set_prov_key_cache = first_cxi_option + 7;

/// It has the layout of fi_mr_dmabuf.
struct DmaBufRange {
  int fd;
  std::uint64_t offset;
  std::size_t size;
  std::uintptr_t base_address;
};

#ifdef FI_MR_DMABUF
static_assert(dmabuf_flag == FI_MR_DMABUF && sizeof(DmaBufRange) == sizeof(fi_mr_dmabuf));
#endif

std::uint64_t access_flags(MrAccess use) {
  return (use.destination ? FI_READ : 0) | (use.source ? FI_WRITE : 0) |
         (use.remote_read ? FI_REMOTE_READ : 0) | (use.remote_write ? FI_REMOTE_WRITE : 0);
}

/// The test provider can take another provider's name, and then only its driver's name tells.
bool is_strict_provider(const fi_info& info) {
  const fi_device_attr* device = info.nic != nullptr ? info.nic->device_attr : nullptr;
  return std::string_view(info.fabric_attr->prov_name) == "strict" ||
         (device != nullptr && device->driver != nullptr &&
          std::string_view(device->driver) == "strict");
}

base::Reason check_device_support(const fi_info& info, Memory::Kind kind) {
  const std::string_view provider = info.fabric_attr->prov_name;
  if ((info.caps & FI_HMEM) == 0) {
    return base::reason(provider, " takes no GPU memory here (no FI_HMEM)");
  }
  // Simulated memory is registered as CUDA memory, which would mislead any provider but the strict
  // one.
  if (kind == Memory::Kind::sim && !is_strict_provider(info)) {
    return base::reason(provider, " takes no simulated GPU memory");
  }
  if (const std::string hazard = provider == "cxi" ? cxi_gpu_hazard(kind) : ""; !hazard.empty()) {
    return base::reason(hazard);
  }
  return nullptr;
}

/// cxi exports its own dma-bufs, and before 2.5 it takes one that is passed in for an empty iovec.
bool takes_dmabufs(const fi_info& info) {
  const std::string_view provider = info.fabric_attr->prov_name;
  return (provider == "verbs" || provider == "efa" || provider == "strict") &&
         (library().api_version >= dmabuf_api_version || is_strict_provider(info));
}

/// Registers the range as a dma-buf. The NIC's driver takes its own reference to that, so no file
/// descriptor stays open.
bool register_dmabuf(fid_domain* domain, Padded<fi_mr_attr> attributes, const Range& range,
                     fid_mr** region) {
  if (!is_dmabuf_allowed(range.device->memory().kind)) {
    return false;
  }
  const memory::DmaBuf exported = range.device->export_dmabuf(range.data, range.size);
  const DmaBufRange dmabuf{exported.fd.get(), exported.offset, range.size,
                           memory::address_of(range.data) - exported.offset};
  // Newer headers make this member a union of the two pointers.
  attributes.mr_iov = reinterpret_cast<const iovec*>(&dmabuf);
  return exported.fd && fi_mr_regattr(domain, &attributes, dmabuf_flag, region) == 0;
}

/// rdma-core's fork safety hides whole pages from a child, and with them whatever else lies in the
/// first and the last. This gives those two back, where the kernel needs no such help.
void keep_shared_pages_for_children(const Range& range) {
  static const bool is_safe = kernel_copies_pinned_pages();
  for (std::byte* edge : {range.data, range.data + range.size}) {
    if (const std::uint64_t lead = memory::address_of(edge) % memory::page_size();
        is_safe && lead != 0) {
      madvise(edge - lead, 1, MADV_DOFORK);
    }
  }
}

}  // namespace

Mr::~Mr() {
  if (registrar_->fork_detector_.inherited()) {
    return;
  }
  const base::Lock lock(registrar_->mutex_);
  if (std::vector<Mr*>& all = registrar_->regions_; index_ < all.size() && all[index_] == this) {
    all.back()->index_ = index_;
    all[index_] = all.back();
    all.pop_back();
    registrar_->bytes_ -= size_;
  }
  if (region_ != nullptr) {
    fi_close(&region_->fid);
  }
}

ImportedKey& ImportedKey::operator=(ImportedKey&& other) noexcept {
  std::swap(base_, other.base_);
  std::swap(key_, other.key_);
  std::swap(mapped_in_, other.mapped_in_);
  return *this;
}

ImportedKey::~ImportedKey() {
  if (mapped_in_ != nullptr) {
    fi_mr_unmap_key(mapped_in_, key_);
  }
}

// FI_MR_ALLOCATED costs nothing: only mapped memory is registered, and it stays mapped that long.
int Registrar::supported_modes() {
  return FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT |
         FI_MR_RAW | FI_MR_HMEM;
}

std::vector<MrMode> Registrar::demanded_modes(const fi_info& info) {
  std::vector<MrMode> demanded;
  const auto add = [&](int bit, const char* name, const char* meaning) {
    if ((info.domain_attr->mr_mode & bit) != 0) {
      demanded.push_back({name, meaning});
    }
  };
  add(FI_MR_LOCAL, "FI_MR_LOCAL", "local buffers must be registered too");
  add(FI_MR_VIRT_ADDR, "FI_MR_VIRT_ADDR", "regions are reached by address, not by offset");
  add(FI_MR_ALLOCATED, "FI_MR_ALLOCATED", "only mapped memory can be registered");
  add(FI_MR_PROV_KEY, "FI_MR_PROV_KEY", "the provider picks the keys");
  add(FI_MR_ENDPOINT, "FI_MR_ENDPOINT", "each region is bound to one endpoint");
  add(FI_MR_RAW, "FI_MR_RAW", "keys are bytes that a peer must import");
  add(FI_MR_HMEM, "FI_MR_HMEM", "GPU buffers must be registered, as such");
  return demanded;
}

bool Registrar::is_per_endpoint(const fi_info& info) {
  return (info.domain_attr->mr_mode & FI_MR_ENDPOINT) != 0;
}

bool Registrar::knows_gpus(fid_domain* domain) {
  for (const fi_hmem_iface interface : {FI_HMEM_CUDA, FI_HMEM_ROCR}) {
    std::byte probe{};
    const iovec vector{&probe, 1};
    Padded<fi_mr_attr> attributes;
    attributes.mr_iov = &vector;
    attributes.iov_count = 1;
    attributes.access = FI_WRITE;
    attributes.iface = interface;
    fid_mr* region = nullptr;
    const int result = fi_mr_regattr(domain, &attributes, 0, &region);
    if (result == 0) {
      fi_close(&region->fid);
    }
    if (result != -FI_ENOSYS) {
      return true;
    }
  }
  return false;
}

void Registrar::prepare_domain(const fi_info& info, fid_domain* domain) {
  if (std::string_view(info.fabric_attr->prov_name) != "cxi") {
    return;
  }
  const auto set = [&](int option, bool value) {
    check(fi_control(&domain->fid, option, &value), "fi_control on the cxi domain");
  };
  // Closing a region then waits for the accesses that have begun.
  set(cxi_set_mr_match_events, true);
  if ((info.domain_attr->mr_mode & FI_MR_PROV_KEY) != 0) {
    // A cached key outlives its region, and an optimized one is soon given to another region.
    set(cxi_set_prov_key_cache, false);
    set(cxi_set_optimized_mrs, false);
  }
}

Registrar::Registrar(const fi_info& info, fid_domain* domain, fid_ep* endpoint)
    : provider_(info.fabric_attr->prov_name),
      modes_(info.domain_attr->mr_mode),
      registers_local_((modes_ & FI_MR_LOCAL) != 0),
      takes_dmabufs_(takes_dmabufs(info)),
      key_size_(info.domain_attr->mr_key_size),
      domain_(domain),
      endpoint_(endpoint),
      unsupported_reasons_{nullptr, check_device_support(info, Memory::Kind::cuda),
                           check_device_support(info, Memory::Kind::hip),
                           check_device_support(info, Memory::Kind::sim)} {}

std::unique_ptr<Mr> Registrar::add(const Range& range, MrAccess use) {
  if (const base::Reason& reason = unsupported_reason(memory::memory_of(range.device).kind)) {
    throw Error(ErrorCode::fabric_failure, *reason);
  }
  std::unique_ptr<Mr> result(new Mr);
  result->registrar_ = shared_from_this();

  // Pinning can take seconds, so it runs unlocked, and close() waits for it.
  {
    const base::Lock lock(mutex_);
    if (closed_) {
      base::fail(ErrorCode::disconnected, "the connection is closed");
    }
    result->index_ = regions_.size();
    regions_.push_back(result.get());
    bytes_ += result->size_ = range.size;
    ++adding_;
  }
  std::exception_ptr failure;
  try {
    open_region(*result, range, use);
    activate(*result, range, use);
  } catch (...) {
    failure = std::current_exception();
  }
  {
    const base::Lock lock(mutex_);
    --adding_;
    idle_.notify_all();
  }
  if (failure) {
    std::rethrow_exception(failure);
  }
  return result;
}

void Registrar::open_region(Mr& result, const Range& range, MrAccess use) const {
  int status = try_region(result, range, use);
  // Memory that is mapped read-only can still be the source of writes.
  if (status == -EFAULT && range.device == nullptr && use.source && use.destination) {
    use.destination = false;
    status = try_region(result, range, use);
  }
  if (status != 0) {
    result.region_ = nullptr;
    refuse(range, status);
  }
  if (range.device == nullptr && (provider_.starts_with("verbs") || provider_ == "efa")) {
    keep_shared_pages_for_children(range);
  }
}

int Registrar::try_region(Mr& result, const Range& range, MrAccess use) const {
  const iovec vector{range.data, range.size};
  Padded<fi_mr_attr> attributes;
  attributes.mr_iov = &vector;
  attributes.iov_count = 1;
  attributes.access = access_flags(use);
  // A key from verbs' registration cache would outlive its region.
  std::uint64_t flags = provider_.starts_with("verbs") ? no_cache_flag : 0;
  if (range.device != nullptr) {
    const Memory memory = range.device->memory();
    attributes.iface = memory.kind == Memory::Kind::hip ? FI_HMEM_ROCR : FI_HMEM_CUDA;
    // This is a union with `rocr`, a member that 1.17 lacks.
    attributes.device.cuda = memory.device;
    // With FI_HMEM_DEVICE_ONLY, shm has the owner write into a read's destination, which nothing
    // can stop if the owner freezes and resumes. Without the flag, this process makes the copy.
    flags |= provider_ == "shm" && use.destination ? 0 : FI_HMEM_DEVICE_ONLY;
    range.device->prepare_for_rdma(range.data, range.size);
  }
  int status = -FI_ENOKEY;
  for (int attempt = 0; status == -FI_ENOKEY && attempt < 16; ++attempt) {
    attributes.requested_key = (modes_ & FI_MR_PROV_KEY) != 0 ? 0 : pick_key();
    if (range.device != nullptr && takes_dmabufs_ &&
        register_dmabuf(domain_, attributes, range, &result.region_)) {
      return 0;
    }
    status = fi_mr_regattr(domain_, &attributes, flags, &result.region_);
  }
  return status;
}

void Registrar::activate(Mr& result, const Range& range, MrAccess use) const {
  if (endpoint_ != nullptr) {
    check(fi_mr_bind(result.region_, &endpoint_->fid, 0), "fi_mr_bind");
    check(fi_mr_enable(result.region_), "fi_mr_enable");
  }
  result.descriptor_ = fi_mr_desc(result.region_);
  if (!use.remote_read && !use.remote_write) {
    return;
  }
  RemoteKey& key = result.key_;
  key.base = (modes_ & FI_MR_VIRT_ADDR) != 0 ? reinterpret_cast<std::uintptr_t>(range.data) : 0;
  if ((modes_ & FI_MR_RAW) == 0) {
    key.key = fi_mr_key(result.region_);
    check(key.key == FI_KEY_NOTAVAIL ? -FI_ENOKEY : 0, "fi_mr_key");
    return;
  }
  std::size_t size = std::max(key_size_, sizeof key.key);
  const auto fetch = [&] {
    key.raw_key.resize(size);
    return fi_mr_raw_attr(result.region_, &key.base,
                          reinterpret_cast<std::uint8_t*>(key.raw_key.data()), &size, 0);
  };
  const int status = fetch();
  check(status == -FI_ETOOSMALL ? fetch() : status, "fi_mr_raw_attr");
  key.raw_key.resize(size);
}

std::uint64_t Registrar::pick_key() const {
  const std::size_t bytes = key_size_ == 0 ? 4 : std::min<std::size_t>(key_size_, 8);
  // A key with all bits set would be FI_KEY_NOTAVAIL.
  return base::random_id() % (~std::uint64_t{0} >> (64 - 8 * bytes));
}

void Registrar::refuse(const Range& range, int result) const {
  const std::string text = base::concat(provider_, " cannot register ", range.size, " bytes of ",
                                        to_string(memory::memory_of(range.device)),
                                        " memory: ", library().strerror(-result));
  rlimit limit{};
  if ((result == -FI_ENOMEM || result == -FI_EPERM) && range.device == nullptr &&
      getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    base::fail(ErrorCode::out_of_resources, text, "; the locked-memory limit is ",
               limit.rlim_cur / 1024, " KiB, raise it with 'ulimit -l'");
  }
  throw Error(result == -FI_ENOMEM ? ErrorCode::out_of_resources : ErrorCode::fabric_failure, text);
}

ImportedKey Registrar::import(const RemoteKey& key) {
  ImportedKey result;
  result.base_ = key.base;
  result.key_ = key.key;
  if (!key.raw_key.empty()) {
    base::Bytes raw = key.raw_key;
    check(fi_mr_map_raw(domain_, key.base, reinterpret_cast<std::uint8_t*>(raw.data()), raw.size(),
                        &result.key_, 0),
          "fi_mr_map_raw");
    result.mapped_in_ = domain_;
  }
  return result;
}

void Registrar::close() {
  const base::Lock lock(mutex_);
  closed_ = true;
  while (adding_ > 0) {
    idle_.wait(mutex_);
  }
  for (Mr* entry : regions_) {
    if (entry->region_ != nullptr) {
      fi_close(&std::exchange(entry->region_, nullptr)->fid);
    }
  }
  regions_.clear();
  bytes_ = 0;
}

std::pair<std::size_t, std::uint64_t> Registrar::totals() {
  const base::Lock lock(mutex_);
  return {regions_.size(), bytes_};
}

}  // namespace yonder::fabric

#include "doctor/facts.hpp"

#include <dlfcn.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <sstream>
#include <utility>

namespace yonder::doctor {
namespace {

bool has_rdma_dmabuf(const std::string& release) {
  std::pair version{0, 0};
  char dot = 0;
  std::istringstream(release) >> version.first >> dot >> version.second;
  return version >= std::pair(5, 12);
}

std::string find_peer_memory_module() {
  for (const char* name : {"nvidia_peermem", "nv_peer_mem", "efa_nv_peermem"}) {
    if (access(base::concat("/sys/module/", name).c_str(), F_OK) == 0) {
      return name;
    }
  }
  return access("/sys/kernel/mm/memory_peers/amdkfd", F_OK) == 0 ? "amdkfd" : "";
}

void add_settings(Facts& facts) {
  facts.settings = fabric::process_wide_parameters();
  for (const fabric::ProviderFacts& provider : facts.fabric.providers) {
    // A layered provider has the warnings of the one below it.
    if (provider.name.find(';') == std::string::npos) {
      for (std::string& text : fabric::parameter_warnings(provider.name)) {
        facts.setting_warnings.push_back({provider.name, std::move(text)});
      }
    }
  }
}

GpuNics find_nics(const memory::GpuFacts& gpu, std::span<const fabric::Nic> nics) {
  GpuNics found{gpu.memory, gpu.bus_id};
  const fabric::NicMask nearest = fabric::nearest_nics(nics, fabric::bus_path_of(gpu.bus_id));
  for (std::size_t index = 0; index < nics.size(); ++index) {
    if ((nearest >> index & 1U) != 0) {
      found.nics.push_back(nics[index].name);
    }
  }
  return found;
}

}  // namespace

Facts gather_facts() {
  Facts facts{.fabric = fabric::survey_fabric(), .rdma = survey_rdma()};
  // librdmacm needs libibverbs, so this tries both.
  if (fabric::find_host_nics().verbs && dlopen("librdmacm.so.1", RTLD_NOW) == nullptr) {
    facts.rdma.missing_library = dlerror();  // NOLINT(concurrency-mt-unsafe)
  }
  if (rlimit limit{}; getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    facts.memlock_bytes = limit.rlim_cur;
  }
  if (utsname system{}; uname(&system) == 0) {
    facts.kernel = system.release;
  }
  facts.kernel_has_dmabuf = has_rdma_dmabuf(facts.kernel);
  facts.peer_memory_module = find_peer_memory_module();
  facts.vendors = memory::survey_gpus();
  for (const memory::VendorFacts& vendor : facts.vendors) {
    for (const memory::GpuFacts& gpu : vendor.gpus) {
      facts.gpu_nics.push_back(find_nics(gpu, facts.fabric.default_nics));
    }
  }
  facts.named_nics = base::environment("YONDER_NICS");
  if (facts.fabric.absence.empty()) {
    add_settings(facts);
  }
  if (struct statvfs shm{}; statvfs("/dev/shm", &shm) == 0) {
    facts.free_shm_bytes = std::uint64_t{shm.f_bavail} * shm.f_frsize;
  }
  return facts;
}

}  // namespace yonder::doctor

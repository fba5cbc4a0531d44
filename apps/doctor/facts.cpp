#include "doctor/facts.hpp"

#include <sys/resource.h>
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

}  // namespace

Facts gather_facts() {
  Facts facts{.fabric = fabric::survey_fabric(), .rdma = survey_rdma()};
  if (rlimit limit{}; getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    facts.memlock_bytes = limit.rlim_cur;
  }
  if (utsname system{}; uname(&system) == 0) {
    facts.kernel = system.release;
  }
  facts.kernel_has_dmabuf = has_rdma_dmabuf(facts.kernel);
  facts.peer_memory_module = find_peer_memory_module();
  facts.vendors = memory::survey_gpus();
  return facts;
}

}  // namespace yonder::doctor

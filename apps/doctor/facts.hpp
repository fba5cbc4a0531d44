#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "fabric/survey.hpp"
#include "memory/gpu/survey.hpp"
#include "yonder/path.hpp"

namespace yonder::doctor {

struct Port {
  std::string device{};
  unsigned number = 0;
  std::string state{};  ///< As rdma-core names it, such as "active" or "down".
  std::string link{};   ///< "InfiniBand" or "Ethernet".
};

struct RdmaFacts {
  std::vector<Port> ports{};
  std::string trouble{};  ///< Why ports may be missing from the list.
};

/// One read from another process on loopback.
struct Trial {
  std::string provider{};  ///< Or "local".
  Memory memory{};
  std::optional<Path> path{};  ///< Set if the right bytes came.
  std::string failure{};
};

/// What was found, with no judgement.
struct Facts {
  fabric::FabricFacts fabric{};
  RdmaFacts rdma{};
  std::optional<std::uint64_t> memlock_bytes{};  ///< Unset if there is no limit.
  std::string kernel{};
  bool kernel_has_dmabuf = false;    ///< For RDMA registrations.
  std::string peer_memory_module{};  ///< Empty if none is loaded.
  std::vector<memory::VendorFacts> vendors{};
  std::vector<Trial> trials{};
};

/// Gathers all facts except the trial reads.
Facts gather_facts();
RdmaFacts survey_rdma();
std::vector<Trial> run_trials(const Facts& facts);

}  // namespace yonder::doctor

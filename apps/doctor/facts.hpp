#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "fabric/parameters.hpp"
#include "fabric/survey.hpp"
#include "memory/gpu/survey.hpp"
#include "yonder/options.hpp"
#include "yonder/path.hpp"

namespace yonder::doctor {

inline constexpr Duration default_trial_timeout = std::chrono::seconds(10);

struct Port {
  std::string device{};
  unsigned number = 0;
  std::string state{};  ///< As rdma-core names it, such as "active" or "down".
  std::string link{};   ///< "InfiniBand" or "Ethernet".
  /// RoCE only: the GIDs that stand for IP addresses, such as "3: 10.0.0.1 (RoCE v2)".
  std::vector<std::string> gids{};
  /// RoCE only: what the host has set for connections that ask for none, or "".
  std::string traffic_class{};
};

struct RdmaFacts {
  std::vector<Port> ports{};
  std::string trouble{};  ///< Why ports may be missing from the list.
  /// Why rdma-core does not load on a host that has a device for it, or "".
  std::string missing_library{};
  /// Whether a fork leaves registered memory alone. It is unset if rdma-core does not say.
  std::optional<bool> fork_safe{};
};

/// The NICs that a default connection takes for one GPU's memory.
struct GpuNics {
  Memory memory{};
  std::string bus_id{};
  std::vector<std::string> nics{};  ///< Empty if no NIC is known to be nearer than another.
};

/// Something that a provider cannot promise with libfabric's settings as they are.
struct SettingWarning {
  std::string provider{};
  std::string text{};
};

/// Reads from and writes to another process on loopback.
struct Trial {
  std::string provider{};  ///< Or "local".
  Memory memory{};
  std::optional<Path> path{};  ///< The first read's. It is set if all bytes were right.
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
  std::vector<GpuNics> gpu_nics{};
  std::string named_nics{};  ///< YONDER_NICS.
  std::vector<fabric::ParameterFacts> settings{};
  std::vector<SettingWarning> setting_warnings{};
  std::optional<std::uint64_t> free_shm_bytes{};  ///< Unset if there is no /dev/shm.
};

/// Gathers all facts except the trials.
Facts gather_facts();
RdmaFacts survey_rdma();
std::vector<Trial> run_trials(const Facts& facts);

}  // namespace yonder::doctor

#pragma once

#include <string>
#include <vector>

#include "fabric/registrar.hpp"
#include "fabric/topology.hpp"

namespace yonder::fabric {

struct ProviderFacts {
  std::string name{};
  std::vector<std::string> nics{};
  bool connected = false;
  bool offers_gpu_memory = false;
  std::vector<MrMode> modes{};
};

struct FabricFacts {
  std::string absence{};  ///< Why libfabric cannot be used at all.
  std::string version{};
  std::string file{};
  std::string reason{};  ///< Why that file was chosen.
  bool built_with_cuda = false;
  bool built_with_rocm = false;
  std::string restriction{};               ///< Such as "FI_PROVIDER=tcp".
  std::vector<ProviderFacts> providers{};  ///< The providers with remote memory access, best first.

  /// What a connection to another host takes with no setting, if the peer has it too. There are no
  /// NICs for a software provider, which uses the control connection's interface.
  std::string default_provider{};
  std::vector<Nic> default_nics{};
  std::string missing_rdma_reason{};  ///< Why an RDMA NIC is left unused, or "".
};

FabricFacts survey_fabric();

}  // namespace yonder::fabric

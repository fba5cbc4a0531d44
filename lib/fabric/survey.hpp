#pragma once

#include <string>
#include <vector>

#include "fabric/registrar.hpp"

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
  bool built_with_cuda = false;
  bool built_with_rocm = false;
  std::string restriction{};               ///< Such as "FI_PROVIDER=tcp".
  std::vector<ProviderFacts> providers{};  ///< The providers with remote memory access, best first.
};

FabricFacts survey_fabric();

}  // namespace yonder::fabric

#pragma once

#include <string>
#include <vector>

#include "memory/gpu/facts.hpp"

namespace yonder::memory {

struct VendorFacts {
  Memory::Kind kind{};
  std::string name{};
  std::vector<GpuFacts> gpus{};
  std::string absence{};  ///< Why there is none.
};

/// Loads and starts each vendor's runtime.
std::vector<VendorFacts> survey_gpus();

}  // namespace yonder::memory

#pragma once

#include <string>
#include <vector>

#include "yonder/memory.hpp"

namespace yonder::memory {

/// What a GPU's driver says of it.
struct GpuFacts {
  Memory memory{};
  std::string name{};
  std::string driver{};
  bool unified_addressing = false;
  bool gpudirect = false;  ///< A NIC may reach its memory.
  bool dmabuf = false;
};

struct VendorFacts {
  Memory::Kind kind{};
  std::string name{};
  std::vector<GpuFacts> gpus{};
  std::string absence{};  ///< Why there is none.
};

/// Loads and starts each vendor's runtime.
std::vector<VendorFacts> survey_gpus();

}  // namespace yonder::memory

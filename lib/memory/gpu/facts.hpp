#pragma once

#include <string>

#include "yonder/memory.hpp"

namespace yonder::memory {

/// What a GPU's driver says of it.
struct GpuFacts {
  Memory memory{};
  std::string name{};
  std::string driver{};
  std::string bus_id{};  ///< As Device::bus_id() gives it.
  bool unified_addressing = false;
  bool gpudirect = false;  ///< A NIC may reach its memory.
  bool dmabuf = false;
};

}  // namespace yonder::memory

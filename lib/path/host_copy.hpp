#pragma once

#include <cstdint>
#include <span>

#include "memory/device.hpp"

namespace yonder::path {

void copy_on_cpu(std::span<const memory::Copy> copies, bool bypass_cache);

}  // namespace yonder::path

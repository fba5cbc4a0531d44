#pragma once

#include <string>

#include "memory/gpu/library.hpp"

namespace yonder::memory::gpu {

/// Returns the copy kernel's code for the current HIP device. AMD GPUs have no portable code like
/// PTX, so it is compiled here, by hiprtc.
std::string compile_copy_kernel(const SharedLibrary& runtime, int major);

}  // namespace yonder::memory::gpu

#pragma once

#include <memory>
#include <string>

#include "support/block.hpp"

namespace yonder::test {

/// Why there can be no OpenGL buffer on that GPU. Empty if there can.
std::string no_opengl_reason(Memory gpu);

/// For the origins after Origin::caller. Origin::segments is made of 2 MiB allocations, mapped side
/// by side, like PyTorch's expandable segments.
std::shared_ptr<void> allocate_with_cuda(Origin origin, Memory gpu, std::uint64_t size);

}  // namespace yonder::test

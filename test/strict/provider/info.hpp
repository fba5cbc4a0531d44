#pragma once

#include <rdma/fabric.h>

#include <cstdint>

namespace strict {

/// The provider's half of fi_getinfo.
int get_info(std::uint32_t version, const char* node, const char* service, std::uint64_t flags,
             const fi_info* hints, fi_info** result);

}  // namespace strict

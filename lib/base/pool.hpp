#pragma once

#include <memory_resource>

namespace yonder::base {

/// Recycles the small objects of each transfer, so that the steady state allocates nothing.
inline std::pmr::memory_resource* pool() {
  // Never destroyed: handles in static objects may outlive any static of ours.
  static auto* const resource = new std::pmr::synchronized_pool_resource;
  return resource;
}

}  // namespace yonder::base

#pragma once

#include <memory>
#include <mutex>

#include "peer/catalog.hpp"
#include "peer/node.hpp"

namespace yonder {

/// The state of a Region.
struct RegionState {
  RegionState(std::shared_ptr<peer::Node> owner, std::shared_ptr<peer::ExposedRegion> region)
      : node(std::move(owner)), exposure(std::move(region)) {}

  std::shared_ptr<peer::Node> node;
  std::shared_ptr<peer::ExposedRegion> exposure;
  std::mutex closing;  ///< Makes a second caller of close() wait for the first.
};

}  // namespace yonder

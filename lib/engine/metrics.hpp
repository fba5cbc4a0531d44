#pragma once

#include <string>

#include "engine/resources.hpp"

namespace yonder::engine {

/// Returns a context's metrics as Prometheus text. docs/metrics.md lists them. This can block.
std::string metrics_of(Resources& resources);

}  // namespace yonder::engine

#pragma once

#include <functional>

#include "base/socket.hpp"

// Before libfabric 1.18, closing a tcp endpoint while a read's answer is half received frees that
// read twice. The queue that all peers share is then corrupt, and under rxm the process crashes.
// The sockets provider crashes if a read's answer arrives while its endpoint closes. In both, the
// read fails cleanly if its socket ends first.
namespace yonder::fabric {

/// Stops reception on those of this process's connections whose two ends `matches` accepts.
void hang_up(
    const std::function<bool(const base::Address& own, const base::Address& peer)>& matches);

}  // namespace yonder::fabric

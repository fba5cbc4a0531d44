#pragma once

#include <functional>

#include "base/socket.hpp"
#include "fabric/providers.hpp"

// Before libfabric 1.18, closing a tcp endpoint while a read's answer is half received frees that
// read twice. The queue that all peers share is then corrupt, and under rxm the process crashes.
// The same read fails cleanly if its socket ends first.
namespace yonder::fabric {

bool must_hang_up_before_closing(const Offer& provider);

/// Stops reception on those of this process's connections whose two ends `matches` accepts.
void hang_up(
    const std::function<bool(const base::Address& own, const base::Address& peer)>& matches);

}  // namespace yonder::fabric

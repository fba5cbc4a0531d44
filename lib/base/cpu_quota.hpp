#pragma once

namespace yonder::base {

/// Returns how many cores this process can keep busy: those that it may run on, or fewer if one of
/// its control groups has a CPU quota.
unsigned usable_cores();

}  // namespace yonder::base

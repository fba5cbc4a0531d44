#pragma once

#include <string_view>

#include "yonder/error.hpp"

// The shm provider assumes that /dev/shm never fills up, that its processes exit in good order, and
// that they share one PID namespace. These wrappers of its imports make up for that, for Yonder's
// own endpoints only.
namespace yonder::fabric {

/// Returns the wrapper for the import with that name, or null.
void* shm_wrapper_for(std::string_view name);

/// Whether /dev/shm has so little room that libfabric may not offer shm at all.
bool is_shm_short_of_room();

/// Throws if /dev/shm had no room for the endpoint that this thread has just enabled.
void require_segment_in_shm();

/// Makes the error for an shm endpoint that finds no room.
Error shm_is_full();

}  // namespace yonder::fabric

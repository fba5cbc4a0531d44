#include "memory/gpu/context.hpp"

#include <atomic>
#include <cstdlib>

namespace yonder::memory::gpu {
namespace {

std::atomic<bool> exiting = false;

}  // namespace

bool is_exiting() noexcept { return exiting; }

GpuContext::GpuContext(Driver& driver, Location location)
    : driver_(driver), location_(location), incarnation_(driver.incarnation(location)) {
  // Handlers run in reverse, so this one runs before the runtime's own teardown. Static objects
  // that are destroyed after it leave the runtime alone.
  std::atexit([] { exiting = true; });
}

bool GpuContext::is_alive() const noexcept {
  return !exiting && !fork_detector_.inherited() && driver_.incarnation(location_) == incarnation_;
}

}  // namespace yonder::memory::gpu

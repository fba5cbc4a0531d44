#include "memory/gpu/context.hpp"

#include <atomic>
#include <cstdlib>

namespace yonder::memory::gpu {
namespace {

std::atomic<bool> exiting = false;

}  // namespace

bool is_exiting() noexcept { return exiting; }

Context::Context(Driver& driver, Place place)
    : driver_(driver), place_(place), incarnation_(driver.incarnation(place)) {
  // Handlers run in reverse, so this one runs before the runtime's own teardown. Static objects
  // that are destroyed after it leave the runtime alone.
  std::atexit([] { exiting = true; });
}

bool Context::is_alive() const noexcept {
  return !exiting && !origin_.inherited() && driver_.incarnation(place_) == incarnation_;
}

}  // namespace yonder::memory::gpu

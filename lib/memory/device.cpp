#include "memory/device.hpp"

#include "base/error.hpp"
#include "memory/sim/sim.hpp"

namespace yonder::memory {

Device& device(Memory memory) {
  if (memory == Memory::sim()) {
    return sim::device();
  }
  base::fail(ErrorCode::no_device, "there is no device ", to_string(memory));
}

Allocator& allocator(Memory memory) { return memory == Memory::host() ? host() : device(memory); }

std::vector<Memory> gpus() { return {}; }

Device* locate(const void* data, std::uint64_t size) { return sim::locate(data, size); }

}  // namespace yonder::memory

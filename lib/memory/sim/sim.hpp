#pragma once

#include <cstdint>

#include "memory/device.hpp"

// A GPU for machines that have none: its pointers fault on the CPU and its copies run later.
namespace yonder::memory::sim {

Device& device();

/// Does what memory::locate does, for this device alone.
Device* locate(const void* data, std::uint64_t size);

}  // namespace yonder::memory::sim

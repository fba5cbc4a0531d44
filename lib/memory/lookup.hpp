#pragma once

#include <vector>

#include "memory/device.hpp"

// Finds the device for a kind of memory, or for an address.
namespace yonder::memory {

constexpr bool is_real_gpu(Memory::Kind kind) {
  return kind == Memory::Kind::cuda || kind == Memory::Kind::hip;
}

/// Loads the runtime if need be. Throws ErrorCode::no_device, with the reason, if there is none.
Device& device(Memory memory);

/// Returns the device as the stream's own context sees it, which may be a green context.
Device& device_of(const GpuStream& stream);

/// Implements Memory::current().
Memory current_gpu(Memory otherwise);

/// Waits for the copies that a provider has issued in this process on a default stream. That is the
/// stream of whichever GPU the calling thread had selected, so this waits for each GPU in use.
void finish_default_streams(Memory::Kind kind);

/// Returns host() for host memory, and otherwise device(memory).
Allocator& allocator(Memory memory);

/// Returns the real GPUs that are present, CUDA before HIP. It loads the runtimes.
std::vector<Memory> gpus();

/// Returns the device that holds the range, or null for host memory, pinned or not. It runs for
/// every transfer, so it neither allocates nor loads or starts a runtime that the process is not
/// using. Throws ErrorCode::invalid_argument if the range runs off the end of device memory.
Device* locate(const void* data, std::uint64_t size);

}  // namespace yonder::memory

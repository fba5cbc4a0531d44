#include "memory/lookup.hpp"

#include <algorithm>
#include <array>
#include <atomic>

#include "base/error.hpp"
#include "base/loader.hpp"
#include "base/process.hpp"
#include "memory/gpu/runtime.hpp"
#include "memory/sim/sim.hpp"

namespace yonder::memory {
namespace {

using gpu::Runtime;

struct Runtimes {
  std::array<Runtime, 2> all{Runtime(gpu::cuda_vendor), Runtime(gpu::hip_vendor)};
  std::atomic<std::uint64_t> libraries_seen = 0;
};

base::PerProcess<Runtimes> process_runtimes;

void notice_new_libraries(Runtimes& runtimes) {
  if (std::all_of(runtimes.all.begin(), runtimes.all.end(),
                  [](const Runtime& runtime) { return runtime.is_settled(); })) {
    return;
  }
  const std::uint64_t loaded = base::libraries_loaded();
  if (loaded != runtimes.libraries_seen) {
    for (Runtime& runtime : runtimes.all) {
      runtime.adopt_if_loaded();
    }
    runtimes.libraries_seen = loaded;
  }
}

Runtime& runtime_of(Memory memory) {
  for (Runtime& runtime : process_runtimes.get().all) {
    if (runtime.kind() == memory.kind) {
      return runtime;
    }
  }
  base::fail(ErrorCode::no_device, "there is no device ", to_string(memory));
}

}  // namespace

Device& device(Memory memory) {
  return memory == Memory::sim() ? sim::device() : runtime_of(memory).device(memory.device);
}

Device& device_of(const GpuStream& stream) {
  if (stream.gpu.kind == Memory::Kind::host) {
    base::fail(ErrorCode::invalid_argument,
               "a GpuStream must name its GPU, such as Memory::cuda()");
  }
  return is_real_gpu(stream.gpu.kind)
             ? runtime_of(stream.gpu).device_of(stream.gpu.device, stream.handle)
             : device(stream.gpu);
}

Memory current_gpu(Memory otherwise) {
  if (is_real_gpu(otherwise.kind)) {
    otherwise.device = runtime_of(otherwise).current_ordinal().value_or(otherwise.device);
  }
  return otherwise;
}

void finish_default_streams(Memory::Kind kind) {
  if (is_real_gpu(kind)) {
    runtime_of({kind}).finish_default_streams();
  }
}

Allocator& allocator(Memory memory) { return memory == Memory::host() ? host() : device(memory); }

std::vector<Memory> gpus() {
  std::vector<Memory> present;
  for (Runtime& runtime : process_runtimes.get().all) {
    const int count = runtime.count_devices();
    for (int ordinal = 0; ordinal < count; ++ordinal) {
      present.push_back({runtime.kind(), ordinal});
    }
  }
  return present;
}

Device* locate(const void* data, std::uint64_t size) {
  if (Device* simulated = sim::locate(data, size)) {
    return simulated;
  }
  Runtimes& runtimes = process_runtimes.get();
  notice_new_libraries(runtimes);
  for (Runtime& runtime : runtimes.all) {
    if (Device* holder = runtime.locate(data, size)) {
      return holder;
    }
  }
  return nullptr;
}

}  // namespace yonder::memory

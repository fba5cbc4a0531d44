#include "memory/lookup.hpp"
#include "base/mutex.hpp"

#include <link.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "base/error.hpp"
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

// glibc leaves dl_iterate_phdr's lock held in a forked child, so fork waits for our calls to end.
base::Mutex loader_mutex;
void lock_loader() UNCHECKED_LOCKING { loader_mutex.lock(); }
void unlock_loader() UNCHECKED_LOCKING { loader_mutex.unlock(); }
[[maybe_unused]] const int watching_forks =
    pthread_atfork(lock_loader, unlock_loader, unlock_loader);

/// How many shared libraries the process has loaded so far.
std::uint64_t libraries_loaded() {
  const base::Lock lock(loader_mutex);
  std::uint64_t count = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* first, std::size_t /*size*/, void* result) {
        *static_cast<std::uint64_t*>(result) = first->dlpi_adds;
        return 1;
      },
      &count);
  return count;
}

void notice_new_libraries(Runtimes& runtimes) {
  if (std::all_of(runtimes.all.begin(), runtimes.all.end(),
                  [](const Runtime& runtime) { return runtime.is_settled(); })) {
    return;
  }
  const std::uint64_t loaded = libraries_loaded();
  if (loaded != runtimes.libraries_seen) {
    for (Runtime& runtime : runtimes.all) {
      runtime.adopt_if_loaded();
    }
    runtimes.libraries_seen = loaded;
  }
}

}  // namespace

Device& device(Memory memory) {
  if (memory == Memory::sim()) {
    return sim::device();
  }
  for (Runtime& runtime : process_runtimes.get().all) {
    if (runtime.kind() == memory.kind) {
      return runtime.device(memory.device);
    }
  }
  base::fail(ErrorCode::no_device, "there is no device ", to_string(memory));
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

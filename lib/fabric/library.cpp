#include "fabric/library.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "fabric/socket_hooks.hpp"

namespace yonder::fabric {
namespace {

/// libfabric reads these settings only from the environment. Values that the user has set are kept.
void set_defaults() {
  // NOLINTBEGIN(concurrency-mt-unsafe)
  // libfabric takes an empty FI_PROVIDER to mean that no provider is allowed.
  if (base::environment("FI_PROVIDER").empty()) {
    unsetenv("FI_PROVIDER");
  }
  // The sockets provider's threads otherwise spin for 10 ms after each message, and starve small
  // machines.
  setenv("FI_SOCKETS_PE_WAITTIME", "0", 0);
  // With a receive queue for each connection, rxm can repost to one that it has just freed.
  setenv("FI_OFI_RXM_USE_SRX", "1", 0);
  // The registration caches keep the keys of closed regions alive, with full rights.
  setenv("FI_MR_CACHE_MONITOR", "disabled", 0);
  setenv("FI_MR_CUDA_CACHE_MONITOR_ENABLED", "0", 0);
  setenv("FI_MR_ROCR_CACHE_MONITOR_ENABLED", "0", 0);
  // NOLINTEND(concurrency-mt-unsafe)
}

template <typename Function>
Function find(void* handle, const char* name) {
  void* symbol = dlsym(handle, name);
  if (symbol == nullptr) {
    base::fail(ErrorCode::no_provider, "libfabric.so.1 lacks ", name, "; reinstall it");
  }
  return reinterpret_cast<Function>(symbol);
}

Libfabric load() {
  set_defaults();
  const base::SignalGuard guard;
  // RTLD_GLOBAL is needed because provider plug-ins take their symbols from libfabric.
  void* handle = dlopen("libfabric.so.1", RTLD_NOW | RTLD_GLOBAL);
  if (handle == nullptr) {
    base::fail(ErrorCode::no_provider, "cannot load libfabric: ",
               dlerror(),  // NOLINT(concurrency-mt-unsafe)
               "; install it, or name its folder in LD_LIBRARY_PATH");
  }
  const std::uint32_t version = find<decltype(&fi_version)>(handle, "fi_version")();
  if (version < FI_VERSION(1, 17)) {
    base::fail(ErrorCode::no_provider, "libfabric ", version_text(version),
               " is too old; Yonder needs 1.17 or later");
  }
// ThreadSanitizer would see libfabric open descriptors, but not close them.
#ifndef __SANITIZE_THREAD__
  hook_sockets(handle);
#endif
  return {
      .getinfo = find<decltype(&fi_getinfo)>(handle, "fi_getinfo"),
      .freeinfo = find<decltype(&fi_freeinfo)>(handle, "fi_freeinfo"),
      .dupinfo = find<decltype(&fi_dupinfo)>(handle, "fi_dupinfo"),
      .fabric = find<decltype(&fi_fabric)>(handle, "fi_fabric"),
      .strerror = find<decltype(&fi_strerror)>(handle, "fi_strerror"),
      .version = version,
      .api_version =
          std::min<std::uint32_t>(version, FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION)),
  };
}

base::PerProcess<base::Mutex> discovery_mutex;

}  // namespace

DiscoveryLock::DiscoveryLock() : lock_(discovery_mutex.get()) {}

const Libfabric& library() {
  static const Libfabric loaded = load();
  return loaded;
}

std::string version_text(std::uint32_t version) {
  return base::concat(FI_MAJOR(version), ".", FI_MINOR(version));
}

Info duplicate(const fi_info* info) {
  Info copy(library().dupinfo(info));
  if (!copy) {
    throw std::bad_alloc();
  }
  return copy;
}

Error call_error(std::string_view call, long result) {
  const auto number = static_cast<int>(-result);
  if (number == FI_EMFILE || number == FI_ENOMEM) {
    return base::system_error(base::concat("run ", call), number);
  }
  return base::error(ErrorCode::fabric_failure, call, " failed: ", library().strerror(number));
}

}  // namespace yonder::fabric

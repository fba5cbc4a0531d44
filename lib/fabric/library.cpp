#include "fabric/library.hpp"

#include <dlfcn.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "fabric/search.hpp"
#include "fabric/socket_hooks.hpp"

namespace yonder::fabric {
namespace {

/// This may be newer than the headers. The two structs that have grown by then, fi_mr_attr and
/// fi_cq_err_entry, are passed as Padded.
constexpr std::uint32_t wanted_api_version =
    std::max<std::uint32_t>(dmabuf_api_version, FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION));

template <typename Function>
Function find(void* handle, const char* name) {
  void* symbol = dlsym(handle, name);
  if (symbol == nullptr) {
    base::fail(ErrorCode::no_provider, "the library lacks ", name);
  }
  return reinterpret_cast<Function>(symbol);
}

Libfabric load_from(const Candidate& candidate) {
  void* handle = dlopen(candidate.file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    base::fail(ErrorCode::no_provider, base::printable(dlerror()));  // NOLINT(*-mt-unsafe)
  }
  const auto get_version = find<decltype(&fi_version)>(handle, "fi_version");
  const std::uint32_t version = get_version();
  Dl_info place{};
  dladdr(reinterpret_cast<void*>(get_version), &place);
  if (version < FI_VERSION(1, 17)) {
    base::fail(ErrorCode::no_provider, base::printable(place.dli_fname), " has version ",
               version_text(version), ", which is too old");
  }
  if (!candidate.is_bundled()) {
    // Provider plug-ins take their symbols from libfabric.
    dlopen(candidate.file.c_str(), RTLD_NOW | RTLD_GLOBAL);
  }
  hook_parameters(handle);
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
      .api_version = std::min(version, wanted_api_version),
      .file = place.dli_fname,
      .reason = candidate.reason,
  };
}

Libfabric load() {
  choose_parameters();
  const base::SignalGuard guard;
  std::string last_failure;
  for (const Candidate& candidate : libfabric_candidates()) {
    try {
      Libfabric loaded = load_from(candidate);
      loaded.reason += last_failure.empty() ? "" : ", and a better one failed: " + last_failure;
      return loaded;
    } catch (const Error& failure) {
      // Only the wheel has a bundled libfabric, so its absence is worth no word.
      const bool is_absent = candidate.is_bundled() && libfabric_setting().empty() &&
                             std::string_view(failure.what()).starts_with(candidate.file);
      last_failure = is_absent ? last_failure : failure.what();
    }
  }
  base::fail(ErrorCode::no_provider, "cannot load libfabric: ", last_failure,
             libfabric_setting().empty()
                 ? "; install libfabric 1.17 or later, or give its path in YONDER_LIBFABRIC"
                 : "; set YONDER_LIBFABRIC to 'system', 'bundled' or the path of libfabric 1.17 "
                   "or later");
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

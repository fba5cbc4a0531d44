#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include <array>
#include <memory>
#include <string>
#include <string_view>

#include "base/mutex.hpp"
#include "base/signals.hpp"
#include "fabric/parameters.hpp"
#include "yonder/error.hpp"

namespace yonder::fabric {

/// The few functions that libfabric exports; its other calls are inline.
///
/// It is loaded on first use instead of linked, because common builds pull in a library that takes
/// over SIGINT, SIGTERM and SIGSEGV as it loads. Only the code that loads it can undo that.
struct Libfabric {
  decltype(&fi_getinfo) getinfo;
  decltype(&fi_freeinfo) freeinfo;
  decltype(&fi_dupinfo) dupinfo;
  decltype(&fi_fabric) fabric;
  decltype(&fi_strerror) strerror;
  std::uint32_t version;      ///< The version of the loaded library.
  std::uint32_t api_version;  ///< The version to request.
  const char* file;           ///< The path that it was loaded from.
  std::string reason;         ///< Why it was chosen, and why a better one was not.
};

/// The first version that registers dma-bufs.
constexpr std::uint32_t dmabuf_api_version = FI_VERSION(1, 20);

/// A zeroed struct of libfabric's, with room for the members that newer headers add to it.
template <typename Struct>
struct Padded : Struct {
  Padded() : Struct{} {}

  std::array<std::uint64_t, 8> spare{};
};

const Libfabric& library();

/// Providers set up process-wide state in fi_getinfo and as domains open, so one thread at a time
/// makes those calls.
class DiscoveryLock {
 public:
  DiscoveryLock();

 private:
  base::SignalGuard signals_;
  base::Lock<base::Mutex> lock_;
  OwnParameters parameters_;
};

/// Formats a version, such as "1.17".
std::string version_text(std::uint32_t version);

struct InfoDeleter {
  void operator()(fi_info* info) const { library().freeinfo(info); }
};
using Info = std::unique_ptr<fi_info, InfoDeleter>;

/// Returns a copy of one entry, or blank hints for nullptr.
Info duplicate(const fi_info* info);

struct Closer {
  template <typename Object>
  void operator()(Object* object) const {
    fi_close(&object->fid);
  }
};
template <typename Object>
using FidPtr = std::unique_ptr<Object, Closer>;

/// Makes the error "CALL failed: CAUSE" from a negative result.
Error call_error(std::string_view call, long result);

inline void check(long result, std::string_view call) {
  if (result < 0) {
    throw call_error(call, result);
  }
}

/// Runs `open(&raw)`, and owns what it opened.
template <typename Object, typename Open>
FidPtr<Object> open_object(std::string_view call, Open open) {
  Object* object = nullptr;
  check(open(&object), call);
  return FidPtr<Object>(object);
}

}  // namespace yonder::fabric

#include "memory/gpu/trace.hpp"

#ifdef YONDER_WITH_NVTX
#include <nvtx3/nvToolsExt.h>
#endif

namespace yonder::memory::gpu {

#ifdef YONDER_WITH_NVTX

namespace {

/// NVTX gives null unless a profiler has attached itself.
nvtxDomainHandle_t trace_domain() {
  static auto* const domain = nvtxDomainCreateA("yonder");
  return domain;
}

}  // namespace

bool TraceRange::has_profiler() { return trace_domain() != nullptr; }

std::uint64_t TraceRange::open(const char* name, std::uint64_t bytes) {
  nvtxEventAttributes_t event{};
  event.version = NVTX_VERSION;
  event.size = sizeof event;
  event.messageType = NVTX_MESSAGE_TYPE_ASCII;
  event.message.ascii = name;
  event.payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64;
  event.payload.ullValue = bytes;
  return nvtxDomainRangeStartEx(trace_domain(), &event);
}

void TraceRange::close(std::uint64_t id) { nvtxDomainRangeEnd(trace_domain(), id); }

#else

bool TraceRange::has_profiler() { return false; }

std::uint64_t TraceRange::open(const char* /*name*/, std::uint64_t /*bytes*/) { return 0; }

void TraceRange::close(std::uint64_t /*id*/) {}

#endif

}  // namespace yonder::memory::gpu

// Attaches to NVTX as a profiler does, and prints each range of a domain to standard error.
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <cinttypes>
#include <cstdio>

namespace {

nvtxDomainHandle_t create_domain(const char* name) {
  static char domain = 0;
  (void)std::fprintf(stderr, "domain %s\n", name);
  return reinterpret_cast<nvtxDomainHandle_t>(&domain);
}

nvtxRangeId_t start_range(nvtxDomainHandle_t /*domain*/, const nvtxEventAttributes_t* event) {
  (void)std::fprintf(stderr, "start %s %" PRIu64 "\n", event->message.ascii,
                     event->payload.ullValue);
  return event->payload.ullValue + 1;
}

void end_range(nvtxDomainHandle_t /*domain*/, nvtxRangeId_t id) {
  (void)std::fprintf(stderr, "end %" PRIu64 "\n", id - 1);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): NVTX looks for this name.
extern "C" [[gnu::visibility("default")]] int InitializeInjectionNvtx2(
    NvtxGetExportTableFunc_t export_table) {
  const auto* callbacks =
      static_cast<const NvtxExportTableCallbacks*>(export_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
  *table[NVTX_CBID_CORE2_DomainCreateA] = reinterpret_cast<NvtxFunctionPointer>(create_domain);
  *table[NVTX_CBID_CORE2_DomainRangeStartEx] = reinterpret_cast<NvtxFunctionPointer>(start_range);
  *table[NVTX_CBID_CORE2_DomainRangeEnd] = reinterpret_cast<NvtxFunctionPointer>(end_range);
  return 1;
}

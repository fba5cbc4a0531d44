#include "support/gpu_runtime.hpp"

#include <dlfcn.h>

namespace yonder::test {

GpuRuntime::GpuRuntime(Memory gpu) : gpu_(gpu) {
  Memory::available();  // Has the library load the runtime that suits its build.
  for (const char* name : {"libamdhip64.so.5", "libamdhip64.so.6", "libamdhip64.so.7"}) {
    if (library_ == nullptr)
      library_ = dlopen(is_cuda() ? "libcuda.so.1" : name, RTLD_LAZY | RTLD_NOLOAD);
  }
  if (!is_cuda()) {
    call("hipSetDevice", gpu.device);
    return;
  }
  void* primary = nullptr;
  call("cuDevicePrimaryCtxRetain", &primary, gpu.device);
  call("cuCtxPushCurrent_v2", primary);
}

GpuRuntime::~GpuRuntime() {
  if (void* primary = nullptr; is_cuda()) try_call("cuCtxPopCurrent_v2", &primary);
}

void* GpuRuntime::find(const char* name) const noexcept {
  return library_ != nullptr ? dlsym(library_, name) : nullptr;
}

void* GpuRuntime::load_kernel(const char* ptx, const char* name) const {
  void* code = nullptr;
  void* kernel = nullptr;
  call("cuModuleLoadData", &code, ptx);
  call("cuModuleGetFunction", &kernel, code, name);
  return kernel;
}

void GpuRuntime::launch(void* kernel, unsigned blocks, unsigned threads, void* stream,
                        void** parameters) const {
  call("cuLaunchKernel", kernel, blocks, 1U, 1U, threads, 1U, 1U, 0U, stream, parameters,
       static_cast<void**>(nullptr));
}

}  // namespace yonder::test

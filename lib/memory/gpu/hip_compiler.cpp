#include "memory/gpu/hip_compiler.hpp"

#include <hip/hip_runtime_api.h>
#include <hip/hip_version.h>
#include <hip/hiprtc.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/error.hpp"

namespace yonder::memory::gpu {

/// copy_kernel.hpp, embedded by the build.
extern const char copy_kernel_source[];

namespace {

/// Older HIP versions have hiprtc inside the runtime, and newer ones in a library of its own.
SharedLibrary find_compiler(const SharedLibrary& runtime) {
  return runtime.find<decltype(hiprtcCreateProgram)>("hiprtcCreateProgram") != nullptr
             ? runtime
             : SharedLibrary("libhiprtc.so." YONDER_SYMBOL_NAME(HIP_VERSION_MAJOR));
}

class Compiler {
 public:
  explicit Compiler(const SharedLibrary& runtime) : library_(find_compiler(runtime)) {}

  std::string compile(const char* source) const {
    hiprtcProgram program = nullptr;
    check(create_(&program, source, "copy_kernel.hip", 0, nullptr, nullptr), nullptr);
    const std::unique_ptr<hiprtcProgram, decltype(&hiprtcDestroyProgram)> owner(&program, destroy_);
    std::array options{"-O3", "-std=c++17"};
    check(compile_(program, options.size(), options.data()), program);
    std::size_t size = 0;
    check(code_size_(program, &size), program);
    std::string code(size, '\0');
    check(code_(program, code.data()), program);
    return code;
  }

 private:
  [[nodiscard]] std::string first_line_of_log(hiprtcProgram program) const {
    std::size_t size = 0;
    if (program == nullptr || log_size_(program, &size) != HIPRTC_SUCCESS) {
      return {};
    }
    std::string log(size + 1, '\0');
    log_(program, log.data());
    return log.substr(0, std::min(log.find('\n'), log.find('\0')));
  }

  void check(hiprtcResult result, hiprtcProgram program) const {
    if (result != HIPRTC_SUCCESS) {
      const std::string log = first_line_of_log(program);
      base::fail(ErrorCode::device_failure, "hiprtc cannot compile the copy kernel: ",
                 log.empty() ? error_text_(result) : log);
    }
  }

  SharedLibrary library_;
  YONDER_IMPORT(error_text_, hiprtcGetErrorString);
  YONDER_IMPORT(create_, hiprtcCreateProgram);
  YONDER_IMPORT(destroy_, hiprtcDestroyProgram);
  YONDER_IMPORT(compile_, hiprtcCompileProgram);
  YONDER_IMPORT(log_size_, hiprtcGetProgramLogSize);
  YONDER_IMPORT(log_, hiprtcGetProgramLog);
  YONDER_IMPORT(code_size_, hiprtcGetCodeSize);
  YONDER_IMPORT(code_, hiprtcGetCode);
};

}  // namespace

std::string compile_copy_kernel(const SharedLibrary& runtime) {
  return Compiler(runtime).compile(copy_kernel_source);
}

}  // namespace yonder::memory::gpu

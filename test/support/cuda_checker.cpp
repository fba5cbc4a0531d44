#include "support/cuda_checker.hpp"

#include <dlfcn.h>

#include <array>
#include <stdexcept>
#include <string>

namespace yonder::test {
namespace {

constexpr unsigned kThreadsPerBlock = 256;
constexpr unsigned kNonBlockingStream = 1;

// Thread i compares the i-th word from the end.
constexpr const char* kKernel = R"(
.version 7.0
.target sm_52
.address_size 64
.visible .entry count_differences(.param .u64 actual_end, .param .u64 expected_end,
                                  .param .u64 count) {
  .reg .pred %differs;
  .reg .u32 %block, %width, %thread;
  .reg .u64 %back, %at, %actual, %expected;
  mov.u32 %block, %ctaid.x;
  mov.u32 %width, %ntid.x;
  mov.u32 %thread, %tid.x;
  mad.lo.u32 %thread, %block, %width, %thread;
  mad.wide.u32 %back, %thread, 8, 8;
  ld.param.u64 %at, [actual_end];
  sub.u64 %at, %at, %back;
  ld.volatile.u64 %actual, [%at];
  ld.param.u64 %at, [expected_end];
  sub.u64 %at, %at, %back;
  ld.u64 %expected, [%at];
  setp.ne.u64 %differs, %actual, %expected;
  ld.param.u64 %at, [count];
  @%differs red.add.u64 [%at], 1;
  ret;
}
)";

template <typename... Arguments>
int try_call(const char* name, Arguments... arguments) noexcept {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  void* function = driver != nullptr ? dlsym(driver, name) : nullptr;
  return function != nullptr ? reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) : -1;
}

template <typename... Arguments>
void call(const char* name, Arguments... arguments) {
  if (const int result = try_call(name, arguments...); result != 0) {
    throw std::runtime_error(std::string(name) + " failed with " + std::to_string(result));
  }
}

std::uint64_t end_of(ConstSpan span) {
  return reinterpret_cast<std::uintptr_t>(span.data()) + span.size();
}

}  // namespace

CudaChecker::CudaChecker(const Context& context, Memory memory)
    : count_(context.allocate(sizeof(std::uint64_t), memory)) {
  const std::uint64_t zero = 0;
  copy(count_, {&zero, sizeof zero});
  void* primary = nullptr;
  call("cuInit", 0U);
  call("cuDeviceGet", &device_, memory.device);
  call("cuDevicePrimaryCtxRetain", &primary, device_);
  call("cuCtxPushCurrent_v2", primary);
  call("cuModuleLoadData", &module_, kKernel);
  call("cuModuleGetFunction", &kernel_, module_, "count_differences");
  call("cuStreamCreate", &stream_, kNonBlockingStream);
}

CudaChecker::~CudaChecker() {
  void* primary = nullptr;
  try_call("cuStreamDestroy_v2", stream_);
  try_call("cuModuleUnload", module_);
  try_call("cuCtxPopCurrent_v2", &primary);
  try_call("cuDevicePrimaryCtxRelease_v2", device_);
}

void CudaChecker::launch(ConstSpan actual, ConstSpan expected) const {
  std::uint64_t actual_end = end_of(actual);
  std::uint64_t expected_end = end_of(expected);
  auto count = reinterpret_cast<std::uintptr_t>(count_.data());
  std::array<void*, 3> parameters{&actual_end, &expected_end, &count};
  const auto blocks = static_cast<unsigned>(actual.size() / 8 / kThreadsPerBlock);
  call("cuLaunchKernel", kernel_, blocks, 1U, 1U, kThreadsPerBlock, 1U, 1U, 0U, stream_,
       parameters.data(), static_cast<void**>(nullptr));
}

std::uint64_t CudaChecker::differences() const {
  call("cuStreamSynchronize", stream_);
  std::uint64_t count = 0;
  copy({&count, sizeof count}, count_);
  return count;
}

}  // namespace yonder::test

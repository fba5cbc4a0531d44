#include "support/cuda_checker.hpp"

#include <array>

namespace yonder::test {
namespace {

constexpr unsigned kThreadsPerBlock = 256;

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

std::uint64_t end_of(ConstSpan span) {
  return reinterpret_cast<std::uintptr_t>(span.data()) + span.size();
}

}  // namespace

CudaChecker::CudaChecker(const Context& context, Memory memory)
    : count_(context.allocate(sizeof(std::uint64_t), memory)),
      stream_(memory),
      kernel_(stream_.runtime().load_kernel(kKernel, "count_differences")) {
  const std::uint64_t zero = 0;
  copy(count_, {&zero, sizeof zero});
}

void CudaChecker::launch(ConstSpan actual, ConstSpan expected) const {
  std::uint64_t actual_end = end_of(actual);
  std::uint64_t expected_end = end_of(expected);
  auto count = reinterpret_cast<std::uintptr_t>(count_.data());
  std::array<void*, 3> parameters{&actual_end, &expected_end, &count};
  const auto blocks = static_cast<unsigned>(actual.size() / 8 / kThreadsPerBlock);
  stream_.runtime().launch(kernel_, blocks, kThreadsPerBlock, stream_.handle().handle,
                           parameters.data());
}

std::uint64_t CudaChecker::differences() const {
  stream_.synchronize();
  std::uint64_t count = 0;
  copy({&count, sizeof count}, count_);
  return count;
}

}  // namespace yonder::test

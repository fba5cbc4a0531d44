#include "support/app_stream.hpp"

#include <array>

namespace yonder::test {
namespace {

constexpr unsigned kNonBlockingStream = 1;
constexpr unsigned kHipSignalMemory = 2;
constexpr int kHipCopyDefault = 4;

constexpr const char* kSpin = R"(
.version 7.0
.target sm_52
.address_size 64
.visible .entry spin(.param .u64 signal, .param .u64 until) {
  .reg .pred %early;
  .reg .u64 %at, %until, %seen;
  ld.param.u64 %at, [signal];
  ld.param.u64 %until, [until];
again:
  ld.volatile.u64 %seen, [%at];
  setp.lt.u64 %early, %seen, %until;
  @%early bra again;
  ret;
}
)";

}  // namespace

// The signal is never freed, as that would wait for other streams.
AppStream::AppStream(Memory gpu) : runtime_(gpu), stream_{gpu} {
  if (runtime_.is_cuda()) {
    runtime_.call("cuStreamCreate", &stream_.handle, kNonBlockingStream);
    runtime_.call("cuMemHostAlloc", &signal_, sizeof *signal_, 0U);
    spin_ = runtime_.load_kernel(kSpin, "spin");
  } else {
    runtime_.call("hipStreamCreateWithPriority", &stream_.handle, kNonBlockingStream, 0);
    runtime_.call("hipExtMallocWithFlags", &signal_, sizeof *signal_, kHipSignalMemory);
  }
  finish_work();
}

AppStream::~AppStream() {
  finish_work();
  runtime_.try_call(runtime_.is_cuda() ? "cuStreamDestroy_v2" : "hipStreamDestroy", stream_.handle);
}

void AppStream::start_work() {
  ++started_;
  if (runtime_.is_cuda()) {
    std::array<void*, 2> parameters{&signal_, &started_};
    runtime_.launch(spin_, 1, 1, stream_.handle, parameters.data());
  } else {
    runtime_.call("hipStreamWaitValue64", stream_.handle, signal_, started_, 0U, UINT64_MAX);
  }
}

void AppStream::finish_work() { __atomic_store_n(signal_, started_, __ATOMIC_RELEASE); }

void AppStream::copy(Span to, ConstSpan from) const {
  if (runtime_.is_cuda()) {
    runtime_.call("cuMemcpyAsync", to.data(), from.data(), from.size(), stream_.handle);
  } else {
    runtime_.call("hipMemcpyAsync", to.data(), from.data(), from.size(), kHipCopyDefault,
                  stream_.handle);
  }
}

bool AppStream::is_idle() const {
  return runtime_.try_call(runtime_.is_cuda() ? "cuStreamQuery" : "hipStreamQuery",
                           stream_.handle) == 0;
}

void AppStream::synchronize() const {
  runtime_.call(runtime_.is_cuda() ? "cuStreamSynchronize" : "hipStreamSynchronize",
                stream_.handle);
}

}  // namespace yonder::test

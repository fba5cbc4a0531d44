#pragma once

#include <cstdint>

#include "support/gpu_runtime.hpp"

namespace yonder::test {

/// A stream as an application has it, on CUDA or HIP. It waits for no other stream.
class AppStream {
 public:
  explicit AppStream(Memory gpu);
  AppStream(const AppStream&) = delete;
  AppStream& operator=(const AppStream&) = delete;
  ~AppStream();

  [[nodiscard]] GpuStream handle() const { return stream_; }
  [[nodiscard]] const GpuRuntime& runtime() const { return runtime_; }

  /// Stands for a long kernel, which runs until finish_work(). On CUDA it is one.
  void start_work();
  void finish_work();
  void copy(Span to, ConstSpan from) const;
  [[nodiscard]] bool is_idle() const;
  void synchronize() const;

 private:
  GpuRuntime runtime_;
  GpuStream stream_;
  void* spin_ = nullptr;
  std::uint64_t* signal_ = nullptr;
  std::uint64_t started_ = 0;
};

}  // namespace yonder::test

#pragma once

#include <stdexcept>
#include <string>

#include "yonder/memory.hpp"

namespace yonder::test {

/// Calls the CUDA driver or the HIP runtime by name, so that the suite needs no toolkit. The GPU is
/// the calling thread's current one while this lives.
class GpuRuntime {
 public:
  explicit GpuRuntime(Memory gpu);
  GpuRuntime(const GpuRuntime&) = delete;
  GpuRuntime& operator=(const GpuRuntime&) = delete;
  ~GpuRuntime();

  [[nodiscard]] bool is_cuda() const { return gpu_.kind == Memory::Kind::cuda; }

  template <typename... Arguments>
  int try_call(const char* name, Arguments... arguments) const noexcept {
    void* function = find(name);
    return function != nullptr ? reinterpret_cast<int (*)(Arguments...)>(function)(arguments...)
                               : -1;
  }

  template <typename... Arguments>
  void call(const char* name, Arguments... arguments) const {
    if (const int result = try_call(name, arguments...); result != 0) {
      throw std::runtime_error(std::string(name) + " failed with " + std::to_string(result));
    }
  }

  /// CUDA only. It stays loaded.
  [[nodiscard]] void* load_kernel(const char* ptx, const char* name) const;
  void launch(void* kernel, unsigned blocks, unsigned threads, void* stream,
              void** parameters) const;

 private:
  [[nodiscard]] void* find(const char* name) const noexcept;

  Memory gpu_;
  void* library_ = nullptr;
};

}  // namespace yonder::test

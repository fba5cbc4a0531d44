#pragma once

#include <cstdint>

#include "yonder/context.hpp"

namespace yonder::test {

/// Compares CUDA memory with a kernel, on a stream that waits for no other. It drives libcuda by
/// hand, so that the suite needs no toolkit.
class CudaChecker {
 public:
  CudaChecker(const Context& context, Memory memory);
  CudaChecker(const CudaChecker&) = delete;
  CudaChecker& operator=(const CudaChecker&) = delete;
  ~CudaChecker();

  /// Launches at once, and looks at the tail first. The size is a multiple of 2 KiB.
  void launch(ConstSpan actual, ConstSpan expected) const;
  /// Waits for the launches so far, and gives how many 8-byte words differed in all of them.
  [[nodiscard]] std::uint64_t differences() const;

 private:
  Buffer count_;
  int device_ = 0;
  void* module_ = nullptr;
  void* kernel_ = nullptr;
  void* stream_ = nullptr;
};

}  // namespace yonder::test

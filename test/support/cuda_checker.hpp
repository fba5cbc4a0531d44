#pragma once

#include <cstdint>

#include "support/app_stream.hpp"
#include "yonder/context.hpp"

namespace yonder::test {

/// Compares CUDA memory with a kernel, on a stream that waits for no other.
class CudaChecker {
 public:
  CudaChecker(const Context& context, Memory memory);

  /// Launches at once, and looks at the tail first. The size is a multiple of 2 KiB.
  void launch(ConstSpan actual, ConstSpan expected) const;
  /// Waits for the launches so far, and gives how many 8-byte words differed in all of them.
  [[nodiscard]] std::uint64_t differences() const;

 private:
  Buffer count_;
  AppStream stream_;
  void* kernel_;
};

}  // namespace yonder::test

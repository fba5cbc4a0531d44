#pragma once

#include <cstdint>

namespace yonder::memory::gpu {

/// An NVTX range in the domain "yonder", for profilers such as Nsight Systems. It does nothing
/// unless one is attached. It may end on another thread than it began on.
class TraceRange {
 public:
  void begin(const char* name, std::uint64_t bytes) {
    static const bool is_wanted = has_profiler();
    if (is_wanted) {
      is_open_ = true;
      id_ = open(name, bytes);
    }
  }
  void end() const {
    if (is_open_) {
      close(id_);
    }
  }

 private:
  static bool has_profiler();
  static std::uint64_t open(const char* name, std::uint64_t bytes);
  static void close(std::uint64_t id);

  bool is_open_ = false;
  std::uint64_t id_ = 0;
};

}  // namespace yonder::memory::gpu

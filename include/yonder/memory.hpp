#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "yonder/export.hpp"
#include "yonder/span.hpp"

namespace yonder {

/// Names a place where bytes can live: host memory, or the memory of one GPU.
struct YONDER_API Memory {
  /// The kinds of memory.
  enum class Kind : std::uint8_t {
    host = 0,  ///< The processor's ordinary memory, pinned or not.
    cuda = 1,  ///< The memory of an NVIDIA GPU.
    hip = 2,   ///< The memory of an AMD GPU.
    sim = 3,   ///< A simulated GPU: its pointers fault on the CPU and its copies are asynchronous.
  };

  Kind kind = Kind::host;  ///< Host memory, or which kind of GPU.
  int device = 0;          ///< The GPU's number, as CUDA or HIP counts them.

  /// Names host memory.
  static constexpr Memory host() noexcept { return {Kind::host, 0}; }
  /// Names the NVIDIA GPU of that number. It does not check that the GPU is present.
  static constexpr Memory cuda(int device = 0) noexcept { return {Kind::cuda, device}; }
  /// Names the AMD GPU of that number. It does not check that the GPU is present.
  static constexpr Memory hip(int device = 0) noexcept { return {Kind::hip, device}; }
  /// Names the simulated GPU, which every machine has.
  static constexpr Memory sim() noexcept { return {Kind::sim, 0}; }

  /// Returns the first CUDA GPU, or else the first HIP GPU, or else the simulated GPU.
  static Memory best_gpu();
  /// Returns host memory, every GPU that is present, and the simulated GPU.
  static std::vector<Memory> available();
  /// Returns the GPU that `pointer` points into, or host memory for any other pointer.
  static Memory of(const void* pointer);
  /// Returns the memory that holds all of `range`, and throws if part of the range does not exist.
  /// A range of host memory must also be readable, and writable if `writable` is set.
  static Memory holding(ConstSpan range, bool writable);
  /// Returns the GPU that the calling thread has selected, among those of the same kind as
  /// `otherwise`. If the thread has selected none, or that kind is not a real GPU, it returns
  /// `otherwise`.
  static Memory current(Memory otherwise);
  /// Parses "host", "cuda[:N]", "hip[:N]", "sim" or "auto". The last means the first real GPU if
  /// there is one, and otherwise host memory.
  static Memory parse(std::string_view text);

  /// Two values are equal if their kinds and their device numbers are.
  friend constexpr bool operator==(Memory, Memory) noexcept = default;
};

/// Returns a name that Memory::parse accepts, such as "host", "cuda:0", "hip:1" or "sim".
YONDER_API std::string to_string(Memory memory);

/// One of the application's streams on a CUDA or HIP GPU. The stream may belong to a CUDA green
/// context.
struct GpuStream {
  Memory gpu{};            ///< The GPU that the stream belongs to.
  void* handle = nullptr;  ///< A cudaStream_t or hipStream_t. Null is the default stream.
};

/// Blocks until the work that is in `stream` has finished.
YONDER_API void synchronize(GpuStream stream);

/// Copies between any two kinds of memory in this process, and returns when the bytes are there.
/// `to` must be at least as large as `from`.
YONDER_API void copy(Span to, ConstSpan from);

/// Host or GPU memory from Context::allocate. It is registered only once, and takes the fastest
/// paths. The bytes stay allocated while a Region, Batch or Transfer uses them, even after the
/// Buffer is destroyed.
class YONDER_API Buffer {
 public:
  Buffer() noexcept = default;
  Buffer(Buffer&&) noexcept = default;
  Buffer& operator=(Buffer&&) noexcept = default;

  /// Returns the address of the first byte. The processor cannot dereference an address in GPU
  /// memory; use yonder::copy or a kernel.
  [[nodiscard]] std::byte* data() const noexcept;
  /// Returns the length in bytes.
  [[nodiscard]] std::uint64_t size() const noexcept;
  /// Returns where the bytes live.
  [[nodiscard]] Memory memory() const noexcept;
  /// Returns `size` bytes from `offset` on, as BasicSpan::subspan does.
  [[nodiscard]] Span subspan(std::uint64_t offset, std::uint64_t size) const {
    return Span(data(), this->size()).subspan(offset, size);
  }

 private:
  friend struct Internal;
  std::shared_ptr<void> state_;
};

/// The result of Context::register_memory. While it lives, transfers to and from that memory skip
/// the cost of registering it. Destroy the Registration before you free the memory.
class YONDER_API Registration {
 public:
  Registration() noexcept = default;
  Registration(Registration&&) noexcept = default;
  Registration& operator=(Registration&&) noexcept = default;

 private:
  friend struct Internal;
  std::shared_ptr<void> state_;
};

}  // namespace yonder

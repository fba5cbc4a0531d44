#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.hpp"
#include "base/text.hpp"
#include "memory/device.hpp"
#include "memory/gpu/facts.hpp"

namespace yonder::memory::gpu {

/// The vendor's own handles.
using NativeContext = void*;
using NativeStream = void*;
using NativeEvent = void*;
using NativeModule = void*;
using NativeKernel = void*;
using IpcHandle = std::array<std::byte, 64>;

/// The device and context that a call runs in. HIP has no contexts, so there `context` is null.
struct Location {
  int ordinal = 0;
  NativeContext context = nullptr;

  friend bool operator==(Location, Location) = default;
};

/// The allocation or mapping of device memory that contains a pointer.
struct AddressRange {
  Location location;  ///< It has no context for pools and virtual-memory ranges.
  std::uintptr_t start = 0;
  std::uint64_t size = 0;
  bool may_continue = false;  ///< The range after this one can be part of the same buffer.
};

struct Grid {
  unsigned blocks_x;
  unsigned blocks_y;
  unsigned threads;
};

/// A word that the host sets and a stream can wait for.
struct Signal {
  std::uint64_t* on_host;
  void* on_device;
};

/// The calls that differ between CUDA and HIP, with no logic of their own. Failures are thrown.
class Driver {
 public:
  /// The calling thread's settings, which leave() restores.
  struct Saved {
    int ordinal = 0;
    int capture_mode = 0;
  };

  virtual ~Driver() = default;

  /// Starts the runtime. If there is no device, it throws ErrorCode::no_device with only the cause
  /// as its text, which the caller puts into a sentence.
  virtual int count_devices() = 0;
  virtual GpuFacts describe(int ordinal) = 0;
  /// Returns the PCI address as Device::bus_id() does.
  virtual std::string bus_id(int ordinal) = 0;
  /// Whether a kernel's first launch loads it.
  virtual bool loads_kernels_lazily() = 0;
  /// Returns nothing for host memory.
  virtual std::optional<AddressRange> range_at(std::uintptr_t address) = 0;
  virtual Location primary(int ordinal) = 0;
  /// Returns where the calling thread's use of the stream runs, or nothing if `primary` stands for
  /// that.
  virtual std::optional<Location> location_of(NativeStream stream, Location primary) = 0;
  /// Returns the GPU that the calling thread has selected, if any.
  virtual std::optional<int> current_ordinal() = 0;
  /// Whether a library in this process may have used that GPU without selecting it.
  virtual bool may_be_in_use(int ordinal) = 0;
  /// Returns an id that changes, or becomes empty, when the application resets the device or
  /// destroys the context.
  virtual std::optional<std::uint64_t> incarnation(Location location) noexcept = 0;
  virtual Saved enter(Location location) = 0;
  virtual void leave(Saved saved) noexcept = 0;

  // The rest is called between enter() and leave().

  virtual std::byte* allocate(std::uint64_t size) = 0;
  virtual void free(std::byte* data) noexcept = 0;
  /// Returns the address at which the device sees the memory.
  virtual std::byte* pin(std::byte* data, std::uint64_t size) = 0;
  virtual void unpin(std::byte* data) noexcept = 0;

  /// Returns an id that no other allocation ever has, or nothing if the runtime cannot tell.
  virtual std::optional<std::uint64_t> allocation_id(std::uintptr_t address) = 0;
  virtual IpcHandle export_ipc(std::uintptr_t start) = 0;
  virtual std::byte* open_ipc(const IpcHandle& handle) = 0;
  virtual void close_ipc(std::byte* data) noexcept = 0;
  /// Exports the mapping of virtual memory that starts there. A peer maps it with the next three.
  virtual base::Fd export_segment(std::uintptr_t start) = 0;
  virtual std::byte* reserve(std::uint64_t size) = 0;
  /// Maps a segment into reserved addresses, for the kernels of that GPU.
  virtual void map_segment(std::byte* at, std::uint64_t size, int fd, int ordinal) = 0;
  /// Gives back `size` reserved bytes, of which the first `mapped` are mapped.
  virtual void unreserve(std::byte* data, std::uint64_t size, std::uint64_t mapped) noexcept = 0;

  /// The new stream has high priority, and does not wait for the default stream.
  virtual NativeStream create_stream() = 0;
  virtual void copy(NativeStream stream, const Copy& copy) = 0;
  /// Returns false, and copies nothing, if the driver has no call for that.
  virtual bool copy_batch(NativeStream /*stream*/, std::span<const Copy> /*copies*/) {
    return false;
  }
  virtual NativeModule load_kernels() = 0;
  virtual NativeKernel find_kernel(NativeModule code, const char* name) = 0;
  virtual void launch(NativeStream stream, NativeKernel kernel, Grid grid, void* argument) = 0;
  /// Whether store() is worth trying.
  virtual bool may_store() = 0;
  /// Has the device store `value` after the stream's work so far. False if it cannot do that.
  virtual bool store(NativeStream stream, std::byte* counter, std::uint64_t value) = 0;
  virtual NativeEvent create_event() = 0;
  virtual void destroy_event(NativeEvent event) noexcept = 0;
  virtual void record(NativeStream stream, NativeEvent event) = 0;
  /// `stream` is the one that the event was recorded in.
  virtual bool has_happened(NativeEvent event, NativeStream stream) = 0;
  virtual bool is_capturing(NativeStream stream) = 0;
  /// Whether Yonder's streams go on working while that one waits.
  virtual bool has_own_queue(NativeStream stream) = 0;
  /// The signal is never freed.
  virtual Signal create_signal() = 0;
  /// Has the stream wait until the signal is at least `value`.
  virtual void await(NativeStream stream, Signal signal, std::uint64_t value) = 0;
  /// Throws if work on the stream has failed. Never blocks.
  virtual bool is_idle(NativeStream stream) = 0;
  /// nullptr is the default stream.
  virtual void synchronize(NativeStream stream) = 0;

  virtual void make_copies_synchronous(std::uintptr_t address) noexcept = 0;
  virtual DmaBuf export_dmabuf(const std::byte* data, std::uint64_t size) = 0;
  virtual bool needs_rdma_flush(int ordinal) = 0;
  virtual void flush_rdma_writes() = 0;
};

/// Has `fill(text, size)` write a PCI address, and spells that as sysfs does.
template <typename Fill>
std::string read_bus_id(Fill fill) {
  std::array<char, 32> text{};
  return fill(text.data(), static_cast<int>(text.size() - 1)) ? base::lower_case(text.data()) : "";
}

[[noreturn]] inline void fail_call(std::string_view action, std::string_view cause,
                                   bool out_of_memory) {
  if (out_of_memory) {
    base::fail(ErrorCode::out_of_resources, "out of GPU or pinned memory: cannot ", action, ": ",
               cause);
  }
  base::fail(ErrorCode::device_failure, "cannot ", action, ": ", cause);
}

[[noreturn]] inline void fail_out_of_gpu_memory(std::uint64_t size, std::uint64_t unused,
                                                std::uint64_t total) {
  base::fail(ErrorCode::out_of_resources, "out of GPU memory: cannot allocate ", size,
             " bytes, as the GPU has ", unused >> 20U, " of ", total >> 20U, " MiB free");
}

struct Vendor {
  Memory::Kind kind;
  const char* name;
  /// Its library's name up to ".so". This is empty if the build left this vendor out.
  const char* stem;
  /// Loads the library without starting it. Throws ErrorCode::no_device, as count_devices() does.
  std::unique_ptr<Driver> (*load)();
};

extern const Vendor cuda_vendor;
extern const Vendor hip_vendor;

}  // namespace yonder::memory::gpu

#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/bytes.hpp"
#include "base/clock.hpp"
#include "base/fd.hpp"
#include "base/gate.hpp"
#include "base/process.hpp"
#include "memory/strided_copy.hpp"
#include "yonder/memory.hpp"

// The one interface to host, CUDA, HIP and simulated memory. Failures are thrown as Error.
// Everything but Stream is thread-safe, and leaves the calling thread's current GPU as it was.
namespace yonder::memory {

/// Lets another process of this user on this host reach a range.
struct Share {
  base::Bytes handle;  ///< Names the whole allocation, and never a later one at the same address.
  std::uint64_t offset = 0;  ///< The offset of the range within that allocation.
};

/// Another process's memory, for the application's own loads and stores.
class View {
 public:
  virtual ~View() = default;

  [[nodiscard]] virtual std::byte* data() const = 0;
  /// Detaches the view from that process's memory, where that is possible. It stays safe to touch.
  virtual void sever() noexcept {}
};

/// Wraps a mapping as a View whose sever() does nothing.
inline std::shared_ptr<View> view_of(std::shared_ptr<const std::byte> mapping) {
  struct Fixed final : View {
    [[nodiscard]] std::byte* data() const override {
      return const_cast<std::byte*>(kept.get());  // NOLINT(*-const-cast)
    }
    std::shared_ptr<const std::byte> kept;
  };
  auto view = std::make_shared<Fixed>();
  view->kept = std::move(mapping);
  return view;
}

/// A source of one kind of memory. These live as long as the process.
class Allocator {
 public:
  virtual ~Allocator() = default;

  [[nodiscard]] virtual Memory memory() const = 0;
  /// `size` is above 0. The memory is freed when the last pointer to it is gone.
  virtual std::shared_ptr<std::byte> allocate(std::uint64_t size) = 0;
  /// Makes a Share, or throws with the reason. Host memory can be shared only if it came from
  /// allocate().
  virtual Share share(const std::byte* data, std::uint64_t size) = 0;
  /// Maps `size` bytes that another process shared, for reading. Both arguments are untrusted.
  /// An allocation is mapped once, however many of its ranges are held.
  virtual std::shared_ptr<const std::byte> map(const Share& share, std::uint64_t size) = 0;
  /// Like map(), but for the application's own use. Real GPUs make every mapping writable.
  virtual std::shared_ptr<View> view(const Share& share, std::uint64_t size, bool writable) = 0;
};

struct Copy {
  std::byte* to;
  const std::byte* from;
  std::uint64_t size;
};

/// Runs copies asynchronously and in order, apart from the application's streams. One thread at a
/// time uses it. Once warm, none of its calls allocates. Destroying it waits for its copies.
class Stream {
 public:
  using Ticket = std::uint64_t;

  virtual ~Stream() = default;

  /// Either end may be this device's memory, a mapped share, or any host memory.
  virtual void copy(const Copy& copy) = 0;
  /// Runs the copies, `total` bytes in all, as one kernel or else one by one. The list and any host
  /// memory that it names are pinned, and the list stays unchanged until the copies have finished.
  /// `stop` is null, or a pinned word that needs the kernel: what has not begun when the word is
  /// other than 0 is not copied.
  virtual void copy_all(std::span<const Copy> copies, std::uint64_t total,
                        const std::atomic<std::uint32_t>* stop) = 0;
  /// Has the copy engines run a list in one call, if the driver can, and returns whether it could.
  /// The list may change once this has returned.
  virtual bool copy_on_engines(std::span<const Copy> /*copies*/) { return false; }
  /// Like copy_all(), but only the row numbers have to be pinned and to stay unchanged. No window
  /// or row is above most_window_bytes.
  virtual void copy_strided(std::span<const StridedCopy> copies,
                            const std::atomic<std::uint32_t>* stop) = 0;
  /// Returns a ticket for all the work that was issued so far.
  virtual Ticket mark() = 0;
  /// Returns whether the ticket's work has finished and is visible to every stream. Never blocks.
  virtual bool reached(Ticket ticket) = 0;
  /// Returns once nothing issued here touches memory any more, even after a failure.
  virtual void drain() noexcept = 0;
};

/// Device memory as a dma-buf: byte `offset` of `fd` is the first byte of the range.
struct DmaBuf {
  base::Fd fd;
  std::uint64_t offset = 0;
};

/// A whole allocation, or the run of virtual-memory mappings that holds a range.
struct AllocationFacts {
  std::byte* data = nullptr;
  std::uint64_t size = 0;
  std::uint64_t id = 0;  ///< It changes when any part is freed and allocated again.
};

/// An event that was recorded in one of the application's streams.
class StreamEvent {
 public:
  virtual ~StreamEvent() = default;

  /// Never blocks. Throws if the stream's work has failed.
  virtual bool reached() = 0;
};

struct StreamWaitOptions {
  base::Time expiry;
  /// The application promises to load no kernel during the wait.
  bool kernels_are_loaded = false;
  unsigned own_streams = 0;  ///< How many Streams Yonder may open during the wait.
};

/// Blocks one of the application's streams until this object is destroyed or expires.
class StreamWait {
 public:
  virtual ~StreamWait() = default;

  /// Keeps the wait from expiring. Returns false if it has expired already.
  virtual bool secure() noexcept = 0;
};

class Device : public Allocator {
 public:
  // In these three, `stream` is the vendor's handle.
  /// Returns null if the stream has no work left.
  virtual std::unique_ptr<StreamEvent> record_event(void* stream) = 0;
  virtual void synchronize(void* stream) = 0;
  /// Returns null if blocking the stream might stall Yonder's own copies on this device.
  virtual std::unique_ptr<StreamWait> make_stream_wait(void* stream,
                                                       const StreamWaitOptions& options) = 0;

  virtual std::unique_ptr<Stream> open_stream() = 0;
  /// Page-locks page-aligned host memory for every device of this kind, until the result is gone.
  /// On a real GPU, unpinning waits for the application's running kernels, as freeing does.
  virtual std::shared_ptr<void> pin(std::byte* data, std::uint64_t size) = 0;
  /// Returns why Stream::copy_all cannot use a kernel here, or "" if it can. The first call of this
  /// or of copy_all loads the kernel, which on CUDA waits for the application's running kernels.
  virtual const std::string& no_kernel_reason() = 0;

  /// Returns the PCI address in lower case, such as "0000:19:00.0", or "" if it is unknown. This
  /// does not call the driver.
  virtual std::string bus_id() = 0;
  /// Returns nothing if the range is no longer allocated, or if the runtime has no buffer ids.
  virtual std::optional<AllocationFacts> allocation_of(const std::byte* data,
                                                       std::uint64_t size) noexcept = 0;
  /// Prepares a range for a NIC, by making blocking copies to it synchronous where the memory
  /// allows.
  virtual void prepare_for_rdma(const std::byte* data, std::uint64_t size) = 0;
  /// The result has no file descriptor if the device or the allocation cannot export one.
  virtual DmaBuf export_dmabuf(const std::byte* data, std::uint64_t size) = 0;
  /// Whether kernels may miss what a NIC wrote until flush_rdma_writes() is called.
  virtual bool needs_rdma_flush() = 0;
  virtual void flush_rdma_writes() = 0;
};

/// Freeing, unmapping, unpinning and loading a kernel wait for the application's running kernels,
/// and the driver holds up its other calls meanwhile. Those four close this gate, so an event loop
/// calls a Device or Stream only with a pass.
inline base::Gate& driver_gate() {
  static base::PerProcess<base::Gate> gate;
  return gate.get();
}

/// Loads the kernel and makes a stream, so that the first transfer need not. This can block.
inline void warm_up(Device& device) {
  device.no_kernel_reason();
  device.open_stream();
}

/// Returns the allocator of host memory that can be shared.
Allocator& host();

inline Memory memory_of(const Device* holder) {
  return holder != nullptr ? holder->memory() : Memory::host();
}

}  // namespace yonder::memory

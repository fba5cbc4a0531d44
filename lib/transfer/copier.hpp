#pragma once

#include <sys/uio.h>

#include <memory>
#include <span>
#include <vector>

#include "base/reason.hpp"
#include "memory/device.hpp"
#include "peer/neighbour.hpp"
#include "transfer/slots.hpp"

namespace yonder::transfer {

/// Copies that a device may still be running.
class Copying {
 public:
  Copying() = default;
  explicit Copying(memory::Stream& stream) : stream_(&stream), ticket_(stream.mark()) {}

  [[nodiscard]] bool running() const { return stream_ != nullptr; }
  /// Never blocks. After it throws, nothing is running either.
  bool finished();
  /// Blocks until nothing touches memory any more. finished() still tells how it went.
  void drain() noexcept;

 private:
  memory::Stream* stream_ = nullptr;
  memory::Stream::Ticket ticket_ = 0;
};

struct CopyList {
  std::span<memory::Copy> copies;
  std::uint64_t bytes = 0;
  bool bypass_cache = false;
};

/// Runs one lane's copies for one direction, on the CPU or on streams of its own.
class Copier {
 public:
  static constexpr std::size_t scratch_pieces = 4096;

  /// For the list of copies that run() or pull() finish before they return, or that are few.
  std::span<memory::Copy> scratch();

  /// On `device`, or on the CPU without one. A long list for a device must be in a pinned slot.
  Copying run(memory::Device* device, const CopyList& list);

  /// The local path: copies from another process into memory on `device`, or into host memory. The
  /// sources are mapped here, unless they are addresses in `process`. From the host to a device the
  /// bytes pass through `bounce`.
  Copying pull(memory::Device* device, const CopyList& list, const peer::Neighbour* process,
               Slot* bounce);

  /// Why run() would need a call for each of `pieces`. Null if it would not.
  base::Reason obstacle(memory::Device* device, std::size_t pieces);

 private:
  struct PerDevice {
    memory::Device* device;
    std::unique_ptr<memory::Stream> stream;
    base::Reason obstacle;
  };

  PerDevice& state_of(memory::Device& device);
  void read_process(const peer::Neighbour& process, std::span<const memory::Copy> copies);

  std::vector<PerDevice> devices_;
  std::vector<memory::Copy> scratch_;
  std::vector<memory::Copy> first_leg_;
  std::vector<iovec> to_;
  std::vector<iovec> from_;
};

}  // namespace yonder::transfer

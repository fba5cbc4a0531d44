#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>

#include "memory/gpu/context.hpp"
#include "memory/leases.hpp"
#include "memory/range.hpp"

namespace yonder::memory::gpu {

/// Allocator's three calls for one context, by the vendor's IPC.
class Allocations {
 public:
  Allocations(const Context& context, Memory::Kind kind) : context_(context), kind_(kind) {}

  std::shared_ptr<std::byte> allocate(std::uint64_t size);
  Share share(const std::byte* data, std::uint64_t size);
  std::shared_ptr<const std::byte> map(const Share& share, std::uint64_t size);

 private:
  struct Handle {
    std::uint64_t kind;
    std::uint64_t process;
    std::uint64_t id;
    std::uint64_t start;
    IpcHandle ipc;
  };

  struct Mapped {
    std::shared_ptr<std::byte> data;
    std::uint64_t size;
  };

  Handle handle_for(const Segment& segment);
  std::shared_ptr<Mapped> open(base::ByteView encoded);
  std::shared_ptr<std::byte> open_own(const Handle& handle);
  std::shared_ptr<std::byte> open_foreign(const Handle& handle);
  void release(std::byte* data);
  void give_back(std::byte* data, void (Driver::*call)(std::byte*) noexcept);

  const Context& context_;
  Memory::Kind kind_;
  std::mutex mutex_;
  ByAddress<std::weak_ptr<std::byte>> owned_;
  ByAddress<Handle> exported_;
  Leases<std::string, Mapped> mappings_;
};

}  // namespace yonder::memory::gpu

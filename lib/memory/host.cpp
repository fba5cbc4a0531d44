#include <sys/mman.h>

#include <mutex>

#include "base/error.hpp"
#include "base/process.hpp"
#include "memory/arena.hpp"
#include "memory/device.hpp"
#include "memory/range.hpp"
#include "memory/ref_counted_map.hpp"

namespace yonder::memory {
namespace {

struct Allocation {
  Allocation(Arena& arena, std::uint64_t size)
      : block(arena, size), mapping(block.extent(), PROT_READ | PROT_WRITE) {}

  ArenaBlock block;
  FileMapping mapping;
};

class HostView final : public View {
 public:
  /// Maps only the pages that hold `size` bytes from `offset` on.
  HostView(const Extent& whole, std::uint64_t offset, std::uint64_t size, int protection)
      : lead_(offset % page_size()),
        protection_(protection),
        mapping_({whole.file, whole.offset + offset - lead_, lead_ + size}, protection) {}

  [[nodiscard]] std::byte* data() const override { return mapping_.data() + lead_; }

  // Private pages take the place of the shared ones in one step, so no access can fault.
  void sever() noexcept override {
    (void)mmap(mapping_.data(), mapping_.size(), protection_,
               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
  }

 private:
  std::uint64_t lead_;
  int protection_;
  FileMapping mapping_;
};

class Host final : public Allocator {
 public:
  [[nodiscard]] Memory memory() const override { return Memory::host(); }

  std::shared_ptr<std::byte> allocate(std::uint64_t size) override {
    auto allocation = std::make_unique<Allocation>(arena_, size);
    std::byte* data = allocation->mapping.data();
    {
      const std::lock_guard lock(mutex_);
      allocations_.emplace(address_of(data), std::move(allocation));
    }
    return {data, [this](std::byte* freed) { release(freed); }};
  }

  Share share(const std::byte* data, std::uint64_t size) override {
    const std::lock_guard lock(mutex_);
    if (const auto* entry = at_or_before(allocations_, data)) {
      const auto& [start, allocation] = *entry;
      const std::uint64_t offset = address_of(data) - start;
      if (fits(offset, size, allocation->mapping.size())) {
        return {allocation->block.handle(), offset};
      }
    }
    base::fail(ErrorCode::invalid_argument,
               "only host memory from Context::allocate can be mapped by another process");
  }

  std::shared_ptr<const std::byte> map(const Share& share, std::uint64_t size) override {
    const auto mapping = mappings_.acquire(key_of(share.handle), [&] {
      return std::make_shared<FileMapping>(arena_.open(share.handle), PROT_READ);
    });
    require_inside_share(share.offset, size, mapping->size());
    return {mapping, mapping->data() + share.offset};
  }

  std::shared_ptr<View> view(const Share& share, std::uint64_t size, bool writable) override {
    const Extent whole = arena_.open(share.handle, writable);
    require_inside_share(share.offset, size, whole.size);
    return std::make_shared<HostView>(whole, share.offset, size,
                                      PROT_READ | (writable ? PROT_WRITE : 0));
  }

 private:
  void release(const std::byte* data) {
    if (!fork_detector_.inherited()) {
      std::unique_lock lock(mutex_);
      const auto entry = allocations_.extract(address_of(data));
      lock.unlock();  // Giving the pages back is slow.
    }
  }

  base::ForkDetector fork_detector_;
  Arena arena_{"yonder-host"};
  std::mutex mutex_;
  ByAddress<std::unique_ptr<Allocation>> allocations_;
  RefCountedMap<std::string, FileMapping> mappings_;
};

base::PerProcess<Host> host_allocator;

}  // namespace

Allocator& host() { return host_allocator.get(); }

}  // namespace yonder::memory

#include <pthread.h>
#include <sys/mman.h>

#include <set>

#include "base/error.hpp"
#include "base/mutex.hpp"
#include "base/process.hpp"
#include "memory/arena.hpp"
#include "memory/device.hpp"
#include "memory/range.hpp"
#include "memory/ref_counted_map.hpp"

namespace yonder::memory {
namespace {

/// A quarter of Linux's default limit on a process's mappings. The rest is the application's.
constexpr std::size_t most_peer_mappings = 16384;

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

  void sever() noexcept override { mapping_.make_private(nullptr, protection_); }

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
      const base::Lock lock(mutex_);
      allocations_.emplace(address_of(data), std::move(allocation));
    }
    return {data, [this](std::byte* freed) { release(freed); }};
  }

  Share share(const std::byte* data, std::uint64_t size) override {
    const base::Lock lock(mutex_);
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
      // Each mapping holds a copy of this pointer, so its use count is their number.
      if (static_cast<std::size_t>(mapping_counter_.use_count()) > most_peer_mappings) {
        base::fail(ErrorCode::limit_exceeded, "a process maps at most ", most_peer_mappings,
                   " of its peers' buffers");
      }
      return std::shared_ptr<FileMapping>(
          new FileMapping(arena_.open(share.handle), PROT_READ),
          [counted = mapping_counter_](FileMapping* unused) { delete unused; });
    });
    require_inside_share(share.offset, size, mapping->size());
    return {mapping, mapping->data() + share.offset};
  }

  std::shared_ptr<View> view(const Share& share, std::uint64_t size, bool writable) override {
    const Extent whole = arena_.open(share.handle, writable);
    require_inside_share(share.offset, size, whole.size);
    const std::shared_ptr<HostView> view(
        new HostView(whole, share.offset, size, PROT_READ | (writable ? PROT_WRITE : 0)),
        [this](HostView* unused) { release(unused); });
    const base::Lock lock(mutex_);
    views_.insert(view.get());
    return view;
  }

  void before_fork() UNCHECKED_LOCKING { mutex_.lock(); }

  /// A child's stores must reach neither its parent's buffers nor those of its parent's peers.
  void after_fork(bool in_child) UNCHECKED_LOCKING {
    if (in_child) {
      for (const auto& [start, allocation] : allocations_) {
        allocation->mapping.make_private(&allocation->block.extent(), PROT_READ | PROT_WRITE);
      }
      for (HostView* view : views_) {
        view->sever();
      }
    }
    mutex_.unlock();
  }

 private:
  void release(const std::byte* data) {
    if (!fork_detector_.inherited()) {
      // Giving the pages back is slow, so the entry outlives the lock.
      decltype(allocations_)::node_type entry;
      const base::Lock lock(mutex_);
      entry = allocations_.extract(address_of(data));
    }
  }

  void release(HostView* view) {
    if (!fork_detector_.inherited()) {
      const base::Lock lock(mutex_);
      views_.erase(view);
    }
    delete view;
  }

  base::ForkDetector fork_detector_;
  Arena arena_{"yonder-host"};
  base::Mutex mutex_;
  ByAddress<std::unique_ptr<Allocation>> allocations_ GUARDED_BY(mutex_);
  std::set<HostView*> views_ GUARDED_BY(mutex_);
  const std::shared_ptr<char> mapping_counter_ = std::make_shared<char>();
  RefCountedMap<std::string, FileMapping> mappings_;
};

base::PerProcess<Host> host_allocator;

thread_local Host* forking_host = nullptr;

void lock_host() {
  forking_host = host_allocator.find();
  if (forking_host != nullptr) {
    forking_host->before_fork();
  }
}

template <bool InChild>
void unlock_host() {
  if (forking_host != nullptr) {
    forking_host->after_fork(InChild);
  }
}

[[maybe_unused]] const int guarding_host_memory =
    pthread_atfork(lock_host, unlock_host<false>, unlock_host<true>);

}  // namespace

Allocator& host() { return host_allocator.get(); }

}  // namespace yonder::memory

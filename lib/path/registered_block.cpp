#include "path/registered_block.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <utility>

#include "base/error.hpp"
#include "base/executor.hpp"
#include "base/process.hpp"
#include "memory/lookup.hpp"
#include "memory/range.hpp"
#include "path/allocation_cache.hpp"

namespace yonder::path {
namespace {

struct Index {
  struct IndexedBlock {
    std::uint64_t size;
    const RegisteredBlock* identity;
    std::weak_ptr<RegisteredBlock> block;
  };

  base::SharedMutex mutex;
  std::map<std::uintptr_t, IndexedBlock, std::greater<>> by_address GUARDED_BY(mutex);
};

base::PerProcess<Index> block_index;

using memory::address_of;

}  // namespace

std::shared_ptr<RegisteredBlock> RegisteredBlock::allocate(std::uint64_t size, Memory memory) {
  // Even an empty buffer gets an address, so that it can be passed around like any other.
  std::shared_ptr<std::byte> storage =
      memory::allocator(memory).allocate(std::max<std::uint64_t>(size, 1));
  memory::Device* device = memory.kind == Memory::Kind::host ? nullptr : &memory::device(memory);
  const fabric::Range range{storage.get(), size, device};
  return publish(std::make_shared<RegisteredBlock>(range, std::move(storage)));
}

std::shared_ptr<RegisteredBlock> RegisteredBlock::adopt(Span memory) {
  LocalBuffer local_buffer = LocalBuffer::of(memory);
  if (local_buffer.block) {
    return std::move(local_buffer.block);
  }
  require_mapped(local_buffer.range);
  return publish(std::make_shared<RegisteredBlock>(local_buffer.range, nullptr));
}

std::shared_ptr<RegisteredBlock> RegisteredBlock::publish(std::shared_ptr<RegisteredBlock> block) {
  // A transfer may be the last to hold the block, and it ends on a worker.
  const memory::Device* device = block->range().device;
  block = base::with_blocking_release(device, std::move(block));
  Index& index = block_index.get();
  const base::Lock lock(index.mutex);
  index.by_address.insert_or_assign(address_of(block->range().data),
                                    Index::IndexedBlock{block->range().size, block.get(), block});
  return block;
}

std::shared_ptr<RegisteredBlock> RegisteredBlock::find(ConstSpan memory) {
  Index& index = block_index.get();
  const base::SharedLock lock(index.mutex);
  const auto nearest = index.by_address.lower_bound(address_of(memory.data()));
  if (nearest == index.by_address.end()) {
    return nullptr;
  }
  const std::uint64_t offset = address_of(memory.data()) - nearest->first;
  const std::uint64_t size = nearest->second.size;
  const bool inside = offset < std::max<std::uint64_t>(size, 1) && memory.size() <= size - offset;
  return inside ? nearest->second.block.lock() : nullptr;
}

RegisteredBlock::~RegisteredBlock() {
  mr_cache.clear();
  Index& index = block_index.get();
  const base::Lock lock(index.mutex);
  const auto entry = index.by_address.find(address_of(range().data));
  if (entry != index.by_address.end() && entry->second.identity == this) {
    index.by_address.erase(entry);
  }
}

void RegisteredBlock::prepare(fabric::Registrar& registrar) {
  if (registrar.wants_local(range().device)) {
    mr_cache.with(registrar);
  }
}

const memory::Share& RegisteredBlock::share() {
  const base::Lock lock(share_mutex_);
  if (!share_) {
    share_ = memory::allocator(memory::memory_of(range().device)).share(range().data, range().size);
  }
  return *share_;
}

// NOLINTNEXTLINE(*-self-assignment,cert-oop54-cpp): it copies before it changes anything
PlainRegistrations& PlainRegistrations::operator=(const PlainRegistrations& other) {
  Held replacement = other.held();
  use_ = other.use_;
  const base::Lock lock(mutex_);
  std::swap(held_, replacement);
  return *this;
}

PlainRegistrations::Held PlainRegistrations::held() const {
  const base::Lock lock(mutex_);
  return held_;
}

std::optional<fabric::MrCache::Outcome> PlainRegistrations::find(
    const fabric::Registrar& registrar) const {
  const base::Lock lock(mutex_);
  if (held_.whole) {
    if (auto outcome = held_.whole->find(registrar); !outcome || outcome->region != nullptr) {
      return outcome;
    }
  }
  return held_.exact ? held_.exact->find(registrar) : std::nullopt;
}

// What is held is replaced only when its memory has been freed, so no step can be using it.
template <typename Make>
std::shared_ptr<fabric::MrCache> PlainRegistrations::hold(
    std::shared_ptr<fabric::MrCache> Held::*member, std::uint64_t allocation_id, Make make) {
  Held stale;
  {
    const base::Lock lock(mutex_);
    if (held_.allocation_id != allocation_id) {
      stale = std::exchange(held_, {allocation_id, nullptr, nullptr});
    } else if (held_.*member) {
      return held_.*member;
    }
  }
  const std::shared_ptr<fabric::MrCache> made = make();
  const base::Lock lock(mutex_);
  return held_.*member ? held_.*member : held_.*member = made;
}

void PlainRegistrations::prepare(const fabric::Range& range, fabric::Registrar& registrar) {
  const bool is_cacheable =
      range.device != nullptr && !registrar.unsupported_reason(range.device->memory().kind);
  const std::optional<memory::DeviceAllocation> allocation =
      is_cacheable ? range.device->allocation_of(range.data, range.size) : std::nullopt;
  if (!allocation) {
    hold(&Held::exact, 0, [&] {
      return base::with_blocking_release(range.device,
                                         std::make_shared<fabric::MrCache>(range, use_));
    })->with(registrar);
    return;
  }
  const auto registers = [&](auto member, const fabric::Range& part) {
    const auto cache =
        hold(member, allocation->id, [&] { return cached_registrations(part, allocation->id); });
    return cache->with(registrar, drop_cached_registrations).region != nullptr;
  };
  if (allocation->size == range.size ||
      !registers(&Held::whole, {allocation->data, allocation->size, range.device})) {
    registers(&Held::exact, range);
  }
}

LocalBuffer LocalBuffer::of(ConstSpan memory, fabric::MrAccess use) {
  if (memory.size() > 0 &&
      (memory.data() == nullptr || memory.size() > UINTPTR_MAX - address_of(memory.data()))) {
    base::fail(ErrorCode::invalid_argument, "there is no memory of ", memory.size(), " bytes at ",
               memory.data());
  }
  if (std::shared_ptr<RegisteredBlock> block = RegisteredBlock::find(memory)) {
    return {block->range(), std::move(block), {}};
  }
  // Only reads write through this pointer, and they take a mutable span.
  auto* data = static_cast<std::byte*>(const_cast<void*>(memory.data()));  // NOLINT(*-const-cast)
  memory::Device* device = memory.size() > 0 ? memory::locate(data, memory.size()) : nullptr;
  return {{data, memory.size(), device}, nullptr, PlainRegistrations(use)};
}

void require_mapped(const fabric::Range& range) {
  if (range.device != nullptr || range.size == 0) {
    return;
  }
  static const auto page_size = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  const std::uint64_t lead = address_of(range.data) % page_size;
  // MS_ASYNC does nothing on Linux but check the range.
  if (msync(range.data - lead, range.size + lead, MS_ASYNC) != 0 && errno == ENOMEM) {
    base::fail(ErrorCode::invalid_argument, "the ", range.size, " bytes at ",
               static_cast<const void*>(range.data), " are not all mapped memory");
  }
}

}  // namespace yonder::path

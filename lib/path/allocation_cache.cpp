#include "path/allocation_cache.hpp"

#include <atomic>
#include <list>
#include <map>
#include <thread>
#include <vector>

#include "base/executor.hpp"
#include "base/process.hpp"
#include "base/thread.hpp"
#include "memory/gpu/context.hpp"
#include "memory/range.hpp"

namespace yonder::path {
namespace {

/// A registration pins its memory, so the GPU gets freed memory back only after a sweep.
constexpr Duration sweep_interval = std::chrono::milliseconds(100);

class AllocationCache {
 public:
  std::shared_ptr<fabric::MrCache> get(const fabric::Range& range, std::uint64_t id)
      EXCLUDES(mutex_) {
    const Key key{memory::address_of(range.device), id, memory::address_of(range.data), range.size};
    // Closing a registration is slow, so the evicted entry outlives the lock.
    Entries evicted;
    const base::Lock lock(mutex_);
    if (const auto found = by_key_.find(key); found != by_key_.end()) {
      entries_.splice(entries_.begin(), entries_, found->second);
      return entries_.front().registrations;
    }
    if (!is_sweeping_) {
      base::start_thread("yonder-sweeper", [this] { sweep_until_empty(); }).detach();
      is_sweeping_ = true;
    }
    if (entries_.size() >= most_cached_ranges) {
      take(entries_.back().key, evicted);
    }
    entries_.push_front(
        {key, base::with_blocking_release(range.device, std::make_shared<fabric::MrCache>(
                                                            range, fabric::MrAccess::local()))});
    by_key_.emplace(key, entries_.begin());
    return entries_.front().registrations;
  }

  void forget_host_memory(std::uint64_t id) EXCLUDES(mutex_) {
    Entries dropped;
    const base::Lock lock(mutex_);
    auto entry = by_key_.lower_bound({0, id, 0, 0});
    while (entry != by_key_.end() && entry->first.device == 0 && entry->first.id == id) {
      take((entry++)->first, dropped);
    }
  }

  // Refusals stay, or each transfer would meet them again and empty the cache again.
  void make_room(const memory::Device* device) EXCLUDES(mutex_) {
    Entries dropped;
    const base::Lock lock(mutex_);
    for (auto next = entries_.begin(); next != entries_.end();) {
      const Entry& entry = *next++;
      if (entry.registrations->range().device == device && entry.registrations.use_count() == 1 &&
          entry.registrations->has_region()) {
        take(entry.key, dropped);
      }
    }
  }

 private:
  struct Key {
    std::uintptr_t device;
    std::uint64_t id;
    std::uintptr_t address;
    std::uint64_t size;

    friend auto operator<=>(const Key&, const Key&) = default;
  };
  struct Entry {
    Key key;
    std::shared_ptr<fabric::MrCache> registrations;
  };
  using Entries = std::list<Entry>;

  static bool is_useless(const Entry& entry) {
    // The cache and the sweep's copy are two owners. A third may be about to register.
    if (entry.registrations.use_count() <= 2 && entry.registrations->is_unused()) {
      return true;
    }
    const fabric::Range& range = entry.registrations->range();
    if (range.device == nullptr) {
      return false;
    }
    const auto allocation = range.device->allocation_of(range.data, range.size);
    // During exit() no allocation is found, but libfabric may be gone too.
    return allocation ? allocation->id != entry.key.id : !memory::gpu::is_exiting();
  }

  void take(const Key& key, Entries& into) REQUIRES(mutex_) {
    if (const auto found = by_key_.find(key); found != by_key_.end()) {
      into.splice(into.end(), entries_, found->second);
      by_key_.erase(found);
    }
  }

  /// Returns false if the cache is empty. The driver can block, so it is called unlocked.
  bool sweep() EXCLUDES(mutex_) {
    std::vector<Entry> suspects;
    {
      const base::Lock lock(mutex_);
      suspects.assign(entries_.begin(), entries_.end());
    }
    std::erase_if(suspects, [](const Entry& entry) { return !is_useless(entry); });
    Entries dropped;
    const base::Lock lock(mutex_);
    for (const Entry& entry : suspects) {
      take(entry.key, dropped);
    }
    is_sweeping_ = !entries_.empty();
    return is_sweeping_;
  }

  void sweep_until_empty() EXCLUDES(mutex_) {
    for (bool has_entries = true; has_entries; has_entries = sweep()) {
      std::this_thread::sleep_for(sweep_interval);
    }
  }

  base::Mutex mutex_;
  Entries entries_ GUARDED_BY(mutex_);  ///< The most recently used comes first.
  std::map<Key, Entries::iterator> by_key_ GUARDED_BY(mutex_);
  bool is_sweeping_ GUARDED_BY(mutex_) = false;
};

base::PerProcess<AllocationCache> allocation_cache;
std::atomic<std::uint64_t> last_host_id = 0;

}  // namespace

std::shared_ptr<fabric::MrCache> cached_registrations(const fabric::Range& range,
                                                      std::uint64_t id) {
  fabric::MrCache::make_room_with(
      [](const memory::Device* device) { allocation_cache.get().make_room(device); });
  return allocation_cache.get().get(range, id);
}

std::shared_ptr<const KnownHostMemory> KnownHostMemory::holding(const fabric::Range& range) {
  if (in_scope == nullptr || !*in_scope || range.device != nullptr) {
    return nullptr;
  }
  auto known = std::static_pointer_cast<const KnownHostMemory>(*in_scope);
  const std::uint64_t offset =
      memory::address_of(range.data) - memory::address_of(known->allocation.data);
  return memory::fits(offset, range.size, known->allocation.size) ? known : nullptr;
}

KnownHostMemory::KnownHostMemory(std::byte* data, std::uint64_t size)
    : allocation{data, size, ++last_host_id} {}

KnownHostMemory::~KnownHostMemory() {
  if (AllocationCache* cache = allocation_cache.find()) {
    cache->forget_host_memory(allocation.id);
  }
}

}  // namespace yonder::path

#pragma once

#include <memory>
#include <vector>

#include "base/clock.hpp"
#include "memory/device.hpp"

namespace yonder::path {

/// Keeps one lane's mappings of a local peer's slots and buffers, because mapping is slow.
class MappingCache {
 public:
  struct Key {
    const memory::Allocator* allocator = nullptr;
    base::ByteView handle;
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
  };

  /// Returns null if there is no such mapping.
  std::shared_ptr<const std::byte> find(const Key& key, base::Time now);
  /// A mapping keeps memory alive after the peer has freed it. So unless it is of a slot, which
  /// lasts as long as the connection, it is soon dropped if unused.
  void add(const Key& key, std::shared_ptr<const std::byte> data, bool of_slot, base::Time now);
  /// Drops idle mappings, and returns when it should be called again.
  base::Time expire(base::Time now);
  void clear() { entries_.clear(); }

 private:
  struct CachedMapping {
    const memory::Allocator* allocator;
    memory::Share share;
    std::uint64_t size;
    std::shared_ptr<const std::byte> data;
    bool of_slot;
    base::Time last_used;
  };

  std::vector<CachedMapping> entries_;
};

}  // namespace yonder::path

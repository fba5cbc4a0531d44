#pragma once

#include <memory>
#include <vector>

#include "base/bytes.hpp"
#include "base/clock.hpp"
#include "memory/device.hpp"

namespace yonder::transfer {

/// Keeps recently used mappings of a local peer's slots and buffers, because mapping is slow. A
/// mapping keeps GPU memory alive after the peer frees it, so unused ones are soon dropped.
class MappingCache {
 public:
  /// Throws ErrorCode::fallback_refused, with the reason, if the memory cannot be mapped.
  std::shared_ptr<const std::byte> get(memory::Allocator& allocator, base::ByteView handle,
                                       std::uint64_t offset, std::uint64_t size, base::Time now);
  /// Drops idle mappings, and returns when it should be called again.
  base::Time expire(base::Time now);

 private:
  struct CachedMapping {
    const memory::Allocator* allocator;
    memory::Share share;
    std::uint64_t size;
    std::shared_ptr<const std::byte> data;
    base::Time last_used;
  };

  std::vector<CachedMapping> entries_;
};

}  // namespace yonder::transfer

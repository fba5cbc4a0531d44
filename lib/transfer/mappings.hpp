#pragma once

#include <memory>
#include <vector>

#include "base/bytes.hpp"
#include "base/clock.hpp"
#include "memory/device.hpp"

namespace yonder::transfer {

/// A local peer's slots and buffers that were recently copied from. Mapping is slow, but a mapping
/// keeps GPU memory alive after the peer frees it, so unused ones are soon dropped.
class Mappings {
 public:
  /// Throws ErrorCode::fallback_refused, with the reason, if it cannot be mapped.
  std::shared_ptr<const std::byte> get(memory::Allocator& allocator, base::ByteView handle,
                                       std::uint64_t offset, std::uint64_t size, base::Time now);
  /// Returns when to be called again.
  base::Time expire(base::Time now);

 private:
  struct Entry {
    const memory::Allocator* allocator;
    memory::Share share;
    std::uint64_t size;
    std::shared_ptr<const std::byte> data;
    base::Time last_used;
  };

  std::vector<Entry> entries_;
};

}  // namespace yonder::transfer

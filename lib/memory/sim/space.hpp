#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <shared_mutex>

#include "memory/arena.hpp"
#include "memory/device.hpp"
#include "memory/range.hpp"

namespace yonder::memory::sim {

/// An allocation, or a mapping of another process's.
struct Segment {
  Segment(Arena& arena, std::uint64_t size);
  Segment(const Extent& foreign, bool may_write);

  std::optional<Block> block;  ///< Empty for a mapping.
  bool writable = true;
  Mapping faulting;  ///< The addresses that users get.
  Mapping backing;   ///< The same pages, for the copy engine.
};

/// What the simulated device can address: its segments, and pinned host memory.
class Space {
 public:
  enum class HostMemory { any, pinned };

  /// The segment stays where it is until remove().
  Segment& add(std::unique_ptr<Segment> segment);
  void remove(const Segment& segment);
  void pin(const std::byte* data, std::uint64_t size);
  void unpin(const std::byte* data);

  /// nullptr for host memory. Throws if the range runs off the end of its segment.
  const Segment* find(const void* data, std::uint64_t size) const;
  void require_pinned(const void* data, std::uint64_t size) const;
  /// The same copy, between addresses that the CPU can use. Throws where a GPU would fault.
  Copy translate(const Copy& copy, HostMemory allowed) const;

 private:
  std::byte* translate(const std::byte* data, std::uint64_t size, HostMemory allowed,
                       bool writes) const;

  mutable std::shared_mutex mutex_;
  ByAddress<std::unique_ptr<Segment>> segments_;
  ByAddress<std::uint64_t> pinned_sizes_;
};

}  // namespace yonder::memory::sim

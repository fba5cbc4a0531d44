#include "api/internal.hpp"
#include "path/registered_block.hpp"
#include "yonder/memory.hpp"

namespace yonder {
namespace {

fabric::Range range_of(const Buffer& buffer) noexcept {
  const auto* block = Internal::peek<path::RegisteredBlock>(buffer);
  return block != nullptr ? block->range() : fabric::Range();
}

}  // namespace

std::byte* Buffer::data() const noexcept { return range_of(*this).data; }

std::uint64_t Buffer::size() const noexcept { return range_of(*this).size; }

Memory Buffer::memory() const noexcept { return memory::memory_of(range_of(*this).device); }

}  // namespace yonder

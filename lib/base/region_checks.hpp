#pragma once

#include <cstdint>

#include "base/error.hpp"
#include "yonder/descriptor.hpp"

// Checks whose errors must read the same whether the initiator or the owner makes them.
namespace yonder::base {

/// Whether `size` bytes from `offset` on lie within `whole` bytes. Safe for any values.
constexpr bool fits(std::uint64_t offset, std::uint64_t size, std::uint64_t whole) {
  return offset <= whole && size <= whole - offset;
}

inline void require_inside(const Descriptor& region, std::uint64_t offset, std::uint64_t size) {
  if (!fits(offset, size, region.size)) {
    fail(ErrorCode::out_of_range, size, " bytes at offset ", offset, " lie outside the region ",
         quote(region.name), ", which has ", region.size, " bytes");
  }
}

inline Error context_destroyed() {
  return {ErrorCode::context_closed, "the context was destroyed"};
}

[[noreturn]] inline void refuse_closed(const Descriptor& region) {
  fail(ErrorCode::region_closed, "the owner has closed the region ", quote(region.name));
}

}  // namespace yonder::base

#pragma once

#include <cstdint>
#include <string_view>

#include "base/error.hpp"
#include "memory/range.hpp"
#include "peer/wire.hpp"
#include "yonder/descriptor.hpp"

// Checks whose errors must read the same whether the initiator or the owner makes them.
namespace yonder::peer {

inline void require_inside(const Descriptor& region, std::uint64_t offset, std::uint64_t size) {
  if (!memory::fits(offset, size, region.size)) {
    base::fail(ErrorCode::out_of_range, size, " bytes at offset ", offset,
               " lie outside the region ", base::quote(region.name), ", which has ", region.size,
               " bytes");
  }
}

inline void require_short_name(std::string_view name) {
  if (name.size() > limit::name_bytes) {
    base::fail(ErrorCode::limit_exceeded, "a region's name has at most ", limit::name_bytes,
               " bytes, not ", name.size());
  }
}

inline Error context_destroyed() {
  return {ErrorCode::context_closed, "the context was destroyed"};
}

[[noreturn]] inline void refuse_closed(const Descriptor& region) {
  base::fail(ErrorCode::region_closed, "the owner has closed the region ",
             base::quote(region.name));
}

}  // namespace yonder::peer

#pragma once

#include <unistd.h>

#include <cstdint>
#include <iterator>
#include <map>

#include "base/error.hpp"
#include "base/region_checks.hpp"

namespace yonder::memory {

inline std::uintptr_t address_of(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

inline std::uint64_t page_size() { return static_cast<std::uint64_t>(getpagesize()); }

constexpr std::uint64_t divide_up(std::uint64_t value, std::uint64_t unit) {
  return value / unit + (value % unit == 0 ? 0 : 1);
}

constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t unit) {
  return divide_up(value, unit) * unit;
}

using base::fits;

/// Disjoint ranges, by their first address.
template <typename Value>
using ByAddress = std::map<std::uintptr_t, Value>;

/// The only entry that can hold `pointer`, or nullptr. The caller checks where it ends.
template <typename Value>
const auto* at_or_before(const ByAddress<Value>& ranges, const void* pointer) {
  const auto after = ranges.upper_bound(address_of(pointer));
  return after == ranges.begin() ? nullptr : &*std::prev(after);
}

[[noreturn]] inline void fail_past_allocation(const void* data, std::uint64_t size,
                                              std::uint64_t available) {
  base::fail(ErrorCode::invalid_argument, size, " bytes at ", data,
             " run off the end of their device allocation, which has ", available,
             " bytes from there on");
}

inline void require_inside_share(std::uint64_t offset, std::uint64_t size, std::uint64_t whole) {
  if (!fits(offset, size, whole)) {
    base::fail(ErrorCode::out_of_range, size, " bytes at offset ", offset,
               " lie outside a shared allocation of ", whole, " bytes");
  }
}

}  // namespace yonder::memory

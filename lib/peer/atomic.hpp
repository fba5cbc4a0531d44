#pragma once

#include <cstddef>
#include <cstdint>

#include "base/bytes.hpp"
#include "yonder/descriptor.hpp"

namespace yonder::peer {

/// An operation on one word of a region. The owner's processor always does it: a NIC's atomics are
/// not atomic with the processor's, nor with another NIC's.
struct Atomic {
  enum class Opcode : std::uint8_t { add = 0, exchange = 1, compare_exchange = 2 };

  Opcode opcode = Opcode::add;
  std::uint64_t offset = 0;
  std::uint64_t value = 0;
  std::uint64_t expected = 0;

  static Atomic get(base::Reader& in);
  void put(base::Writer& out) const;

  /// Returns the old value, or throws. `data` is the region's first byte.
  std::uint64_t apply(const Descriptor& region, std::byte* data) const;
};

}  // namespace yonder::peer

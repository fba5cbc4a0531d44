#include "peer/atomic.hpp"

#include <atomic>

#include "peer/checks.hpp"

namespace yonder::peer {

Atomic Atomic::get(base::Reader& in) {
  const Atomic atomic{in.get<Opcode>(), in.get<std::uint64_t>(), in.get<std::uint64_t>(),
                      in.get<std::uint64_t>()};
  in.require(atomic.opcode <= Opcode::compare_exchange, "it names an unknown atomic operation");
  return atomic;
}

void Atomic::put(base::Writer& out) const { out.put(opcode).put(offset).put(value).put(expected); }

std::uint64_t Atomic::apply(const Descriptor& region, std::byte* data) const {
  if (region.memory != Memory::host()) {
    base::fail(ErrorCode::unsupported, "atomics need host memory, and the region ",
               base::quote(region.name), " is in ", to_string(region.memory),
               " memory; keep counters and locks in a host region");
  }
  if (region.access != Access::read_write) {
    base::fail(ErrorCode::access_denied, "atomics need read_write access, and the region ",
               base::quote(region.name), " grants only ", to_string(region.access));
  }
  require_inside(region, offset, sizeof value);
  if (reinterpret_cast<std::uintptr_t>(data + offset) % sizeof value != 0) {
    base::fail(ErrorCode::invalid_argument, "the word at offset ", offset, " of the region ",
               base::quote(region.name), " is not aligned to 8 bytes");
  }
  const std::atomic_ref word(*reinterpret_cast<std::uint64_t*>(data + offset));
  if (opcode != Opcode::compare_exchange) {
    return opcode == Opcode::add ? word.fetch_add(value) : word.exchange(value);
  }
  std::uint64_t found = expected;
  word.compare_exchange_strong(found, value);
  return found;
}

}  // namespace yonder::peer

#include "api/internal.hpp"
#include "api/region_state.hpp"
#include "peer/session.hpp"
#include "yonder/region.hpp"

namespace yonder {
namespace {

using Opcode = peer::Atomic::Opcode;

std::uint64_t apply(const Region& region, const peer::Atomic& atomic) {
  const RegionState& exposed = Internal::get<RegionState>(region);
  exposed.node->require_own_process();
  return exposed.exposure->apply(atomic);
}

std::uint64_t apply(const RemoteRegion& region, const peer::Atomic& atomic) {
  const peer::Remote& remote = Internal::get<peer::Remote>(region);
  return remote.session().apply(remote, atomic);
}

}  // namespace

std::uint64_t Region::fetch_add(std::uint64_t offset, std::uint64_t value) const {
  return apply(*this, {Opcode::add, offset, value});
}

std::uint64_t Region::exchange(std::uint64_t offset, std::uint64_t value) const {
  return apply(*this, {Opcode::exchange, offset, value});
}

std::uint64_t Region::compare_exchange(std::uint64_t offset, std::uint64_t expected,
                                       std::uint64_t value) const {
  return apply(*this, {Opcode::compare_exchange, offset, value, expected});
}

std::uint64_t RemoteRegion::fetch_add(std::uint64_t offset, std::uint64_t value) const {
  return apply(*this, {Opcode::add, offset, value});
}

std::uint64_t RemoteRegion::exchange(std::uint64_t offset, std::uint64_t value) const {
  return apply(*this, {Opcode::exchange, offset, value});
}

std::uint64_t RemoteRegion::compare_exchange(std::uint64_t offset, std::uint64_t expected,
                                             std::uint64_t value) const {
  return apply(*this, {Opcode::compare_exchange, offset, value, expected});
}

}  // namespace yonder

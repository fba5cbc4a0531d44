#include "api/exposed.hpp"
#include "api/internal.hpp"
#include "peer/session.hpp"
#include "yonder/region.hpp"

namespace yonder {
namespace {

using Kind = peer::Atomic::Kind;

std::uint64_t apply(const Region& region, const peer::Atomic& atomic) {
  const Exposed& exposed = Internal::get<Exposed>(region);
  exposed.node->require_own_process();
  return exposed.exposure->apply(atomic);
}

std::uint64_t apply(const RemoteRegion& region, const peer::Atomic& atomic) {
  const peer::Remote& remote = Internal::get<peer::Remote>(region);
  return remote.session().apply(remote, atomic);
}

}  // namespace

std::uint64_t Region::fetch_add(std::uint64_t offset, std::uint64_t value) const {
  return apply(*this, {Kind::add, offset, value});
}

std::uint64_t Region::exchange(std::uint64_t offset, std::uint64_t value) const {
  return apply(*this, {Kind::exchange, offset, value});
}

std::uint64_t Region::compare_exchange(std::uint64_t offset, std::uint64_t expected,
                                       std::uint64_t value) const {
  return apply(*this, {Kind::compare_exchange, offset, value, expected});
}

std::uint64_t RemoteRegion::fetch_add(std::uint64_t offset, std::uint64_t value) const {
  return apply(*this, {Kind::add, offset, value});
}

std::uint64_t RemoteRegion::exchange(std::uint64_t offset, std::uint64_t value) const {
  return apply(*this, {Kind::exchange, offset, value});
}

std::uint64_t RemoteRegion::compare_exchange(std::uint64_t offset, std::uint64_t expected,
                                             std::uint64_t value) const {
  return apply(*this, {Kind::compare_exchange, offset, value, expected});
}

}  // namespace yonder

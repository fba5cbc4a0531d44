#include "api/internal.hpp"
#include "api/region_state.hpp"
#include "engine/dispatcher.hpp"
#include "engine/requests.hpp"
#include "yonder/region.hpp"

namespace yonder {
namespace {

using Opcode = wire::Atomic::Opcode;

std::uint64_t apply(const Region& region, const wire::Atomic& atomic) {
  const RegionState& exposed = Internal::get<RegionState>(region);
  exposed.node->require_own_process();
  return exposed.exposure->apply(atomic);
}

Future<std::uint64_t> apply(const RemoteRegion& region, const wire::Atomic& atomic) {
  std::shared_ptr<control::Remote> remote = Internal::share<control::Remote>(region);
  engine::Dispatcher& dispatcher = engine::Dispatcher::of(remote->session());
  const auto call = std::make_shared<engine::AtomicCall>(dispatcher.as_origin(), dispatcher.calls(),
                                                         std::move(remote), atomic);
  dispatcher.submit(call);
  return Internal::make_future<std::uint64_t>(call, [call] { return call->old_value(); });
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
  return apply(*this, {Opcode::add, offset, value}).get();
}

std::uint64_t RemoteRegion::exchange(std::uint64_t offset, std::uint64_t value) const {
  return apply(*this, {Opcode::exchange, offset, value}).get();
}

std::uint64_t RemoteRegion::compare_exchange(std::uint64_t offset, std::uint64_t expected,
                                             std::uint64_t value) const {
  return apply(*this, {Opcode::compare_exchange, offset, value, expected}).get();
}

Future<std::uint64_t> RemoteRegion::fetch_add_async(std::uint64_t offset,
                                                    std::uint64_t value) const {
  return apply(*this, {Opcode::add, offset, value});
}

Future<std::uint64_t> RemoteRegion::exchange_async(std::uint64_t offset,
                                                   std::uint64_t value) const {
  return apply(*this, {Opcode::exchange, offset, value});
}

Future<std::uint64_t> RemoteRegion::compare_exchange_async(std::uint64_t offset,
                                                           std::uint64_t expected,
                                                           std::uint64_t value) const {
  return apply(*this, {Opcode::compare_exchange, offset, value, expected});
}

}  // namespace yonder

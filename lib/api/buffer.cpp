#include <utility>

#include "api/internal.hpp"
#include "engine/dispatcher.hpp"
#include "path/registered_block.hpp"
#include "yonder/host_allocation.hpp"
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

HostAllocation::Scope::Scope(const HostAllocation& allocation) noexcept
    : outer_(std::exchange(path::KnownHostMemory::in_scope, &allocation.state_)) {}

HostAllocation::Scope::~Scope() { path::KnownHostMemory::in_scope = outer_; }

bool HostAllocation::helps(const RemoteRegion& remote) {
  const auto& session = engine::Dispatcher::of(Internal::get<control::Remote>(remote).session());
  const fabric::Registrar* registrar = session.registrar();
  return registrar != nullptr && registrar->wants_local(nullptr) &&
         session.terms().local() == nullptr;
}

HostAllocation::HostAllocation(ConstSpan memory)
    // NOLINTNEXTLINE(*-const-cast): only reads write there, and they take a mutable span
    : state_(std::make_shared<path::KnownHostMemory>(
          static_cast<std::byte*>(const_cast<void*>(memory.data())), memory.size())) {}

}  // namespace yonder

#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "memory/gpu/context.hpp"
#include "memory/gpu/holds.hpp"
#include "memory/leases.hpp"

namespace yonder::memory::gpu {

/// The host memory that is pinned for one vendor's devices. Drivers refuse to pin a range twice.
class Pins {
 public:
  std::shared_ptr<void> pin(const Context& context, std::byte* data, std::uint64_t size) {
    const std::shared_ptr<void> lease = ranges_.acquire({data, size}, [&] {
      if (context.enter()->pin(data, size) != data) {
        relocated_ = true;
      }
      return std::shared_ptr<void>(data, [&context, data](void*) {
        context.clean_up([&](const Context::Scope& driver) { driver->unpin(data); });
      });
    });
    // It waits here, outside the table's lock, because a held stream may need a new pin.
    return {data,
            [kept = lease](void*) mutable { Holds::instance().await([&] { kept.reset(); }); }};
  }

  /// Whether the devices see some pinned memory at an address other than the host's.
  [[nodiscard]] bool are_relocated() const { return relocated_; }

 private:
  Leases<std::pair<std::byte*, std::uint64_t>, void> ranges_;
  std::atomic<bool> relocated_ = false;
};

}  // namespace yonder::memory::gpu

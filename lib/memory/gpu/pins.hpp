#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "memory/gpu/context.hpp"
#include "memory/gpu/stream_waits.hpp"
#include "memory/ref_counted_map.hpp"

namespace yonder::memory::gpu {

/// The host memory that is pinned for one vendor's devices. Drivers refuse to pin a range twice.
class Pins {
 public:
  std::shared_ptr<void> pin(const GpuContext& context, std::byte* data, std::uint64_t size) {
    const std::shared_ptr<void> pinned = ranges_.acquire({data, size}, [&] {
      if (context.enter()->pin(data, size) != data) {
        relocated_ = true;
      }
      return std::shared_ptr<void>(data, [&context, data](void*) {
        const base::Gate::Closed closed(driver_gate());
        context.clean_up([&](const GpuContext::Scope& driver) { driver->unpin(data); });
      });
    });
    // Unpinning waits for blocked streams. It does so outside the table's lock, because the
    // transfer that a stream waits for may need a new pin.
    return {data, [kept = pinned](void*) mutable {
              StreamWaits::instance().await([&] { kept.reset(); });
            }};
  }

  /// Whether the devices see some pinned memory at an address other than the host's.
  [[nodiscard]] bool are_relocated() const { return relocated_; }

 private:
  RefCountedMap<std::pair<std::byte*, std::uint64_t>, void> ranges_;
  std::atomic<bool> relocated_ = false;
};

}  // namespace yonder::memory::gpu

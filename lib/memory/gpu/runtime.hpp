#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "memory/device.hpp"
#include "memory/gpu/driver.hpp"
#include "memory/gpu/gpu_device.hpp"
#include "memory/gpu/pins.hpp"

namespace yonder::memory::gpu {

/// One vendor's library and its devices. It is never destroyed.
class Runtime {
 public:
  explicit Runtime(const Vendor& vendor) : vendor_(vendor), settled_(*vendor.soname == '\0') {}

  [[nodiscard]] Memory::Kind kind() const { return vendor_.kind; }

  /// These two load and start the runtime.
  int count_devices();
  Device& device(int ordinal);

  /// False while the library is not loaded and the application might still load it.
  [[nodiscard]] bool is_settled() const { return settled_; }
  /// Takes up the library if the application has loaded it, without starting it.
  void adopt_if_loaded();
  Device* locate(const void* data, std::uint64_t size);

 private:
  struct Known {
    GpuDevice device;
    std::atomic<bool> is_primary;
    Known* older;
  };

  void load();
  /// A place without a context stands for the device's primary one.
  Device& device_at(Place place);
  Known* find(Place place) const;

  const Vendor& vendor_;
  std::mutex mutex_;
  std::unique_ptr<Driver> driver_;
  std::optional<int> device_count_;
  std::string absence_;  ///< Why the count is 0.
  Pins pins_;

  // Read without the lock, for every transfer.
  std::atomic<bool> settled_;
  std::atomic<Driver*> usable_driver_ = nullptr;
  std::atomic<Known*> newest_ = nullptr;
};

}  // namespace yonder::memory::gpu

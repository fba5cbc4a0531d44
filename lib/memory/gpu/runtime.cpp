#include "memory/gpu/runtime.hpp"

#include "base/error.hpp"
#include "base/fork.hpp"
#include "base/loader.hpp"
#include "base/signals.hpp"
#include "memory/range.hpp"

namespace yonder::memory::gpu {
namespace {

/// Throws unless device memory covers all the bytes. Virtual memory can span many mappings.
void require_whole_range(Driver& driver, AddressRange range, const void* data, std::uint64_t size) {
  while (true) {
    const std::uintptr_t end = range.start + range.size;
    const std::uint64_t available = end - address_of(data);
    if (size <= available) {
      return;
    }
    const std::optional<AddressRange> next =
        range.may_continue ? driver.range_at(end) : std::nullopt;
    if (!next || !next->may_continue || next->start + next->size <= end) {
      fail_past_allocation(data, size, available);
    }
    range = *next;
  }
}

}  // namespace

void Runtime::load() {
  if (!driver_) {
    driver_ = vendor_.load();
    usable_driver_ = driver_.get();
    settled_ = true;
  }
}

int Runtime::count_devices() {
  const base::Lock lock(mutex_);
  if (!device_count_) {
    try {
      const base::SignalGuard guard;  // The runtime starts threads.
      load();
      device_count_ = driver_->count_devices();
    } catch (const Error& failure) {
      absence_ = failure.what();
      usable_driver_ = nullptr;
      device_count_ = 0;
    }
  }
  return *device_count_;
}

GpuDevice& Runtime::device(int ordinal) {
  if (DeviceNode* known = find({ordinal, nullptr})) {
    return known->device;
  }
  const int count = count_devices();
  const Memory wanted{kind(), ordinal};
  if (count == 0) {
    base::fail(ErrorCode::no_device, "there is no ", vendor_.name, " device: ", absence_,
               "; sim memory works without a GPU");
  }
  if (ordinal < 0 || ordinal >= count) {
    base::fail(ErrorCode::no_device, "there is no device ", to_string(wanted), ": the last is ",
               to_string(Memory{kind(), count - 1}));
  }
  return device_at({ordinal, nullptr});
}

Device& Runtime::device_of(int ordinal, NativeStream stream) {
  GpuDevice& primary = device(ordinal);
  const std::optional<Location> other =
      usable_driver_.load()->location_of(stream, primary.context().location());
  return other ? device_at(*other) : primary;
}

std::optional<int> Runtime::current_ordinal() {
  return count_devices() > 0 ? usable_driver_.load()->current_ordinal() : std::nullopt;
}

void Runtime::finish_default_streams() {
  for (int ordinal = 0, count = count_devices(); ordinal < count; ++ordinal) {
    if (find({ordinal, nullptr}) != nullptr || usable_driver_.load()->may_be_in_use(ordinal)) {
      device(ordinal).synchronize(nullptr);
    }
  }
}

void Runtime::adopt_if_loaded() {
  if (settled_ || base::loaded_library(vendor_.stem).empty()) {
    return;
  }
  const base::Lock lock(mutex_);
  try {
    // A child that is forked during a dlopen inherits the loader's state half changed.
    const base::ForkDelay fork_delay;
    load();
  } catch (const Error&) {
    settled_ = true;  // The library is too old. device() will report that to whoever asks for it.
  }
}

Device* Runtime::locate(const void* data, std::uint64_t size) {
  Driver* driver = usable_driver_;
  if (driver == nullptr) {
    return nullptr;
  }
  const std::optional<AddressRange> range = driver->range_at(address_of(data));
  if (!range) {
    return nullptr;
  }
  require_whole_range(*driver, *range, data, size);
  return &device_at(range->location);
}

Runtime::DeviceNode* Runtime::find(Location location) const {
  for (DeviceNode* known = newest_; known != nullptr; known = known->older) {
    const GpuContext& context = known->device.context();
    const bool matches = location.context == nullptr
                             ? known->is_primary && context.location().ordinal == location.ordinal
                             : context.location() == location;
    if (matches && context.is_alive()) {
      return known;
    }
  }
  return nullptr;
}

GpuDevice& Runtime::device_at(Location location) {
  if (DeviceNode* known = find(location)) {
    return known->device;
  }
  if (is_exiting()) {
    base::fail(ErrorCode::device_failure, "the GPU cannot be used while the process exits");
  }
  const base::Lock lock(mutex_);
  const bool primary = location.context == nullptr;
  if (primary) {
    const base::SignalGuard guard;
    location = driver_->primary(location.ordinal);
  }
  DeviceNode* known = find(location);
  if (known == nullptr) {
    known = new DeviceNode{{kind(), *driver_, location, pins_}, primary, newest_};
    newest_ = known;
  } else if (primary) {
    known->is_primary = true;
  }
  return known->device;
}

}  // namespace yonder::memory::gpu

#include "memory/gpu/runtime.hpp"

#include <dlfcn.h>

#include "base/error.hpp"
#include "base/signals.hpp"
#include "memory/range.hpp"

namespace yonder::memory::gpu {
namespace {

/// A buffer made of virtual memory can span many segments.
void require_whole_range(Driver& driver, Segment segment, const void* data, std::uint64_t size) {
  while (true) {
    const std::uintptr_t end = segment.start + segment.size;
    const std::uint64_t available = end - address_of(data);
    if (size <= available) {
      return;
    }
    const std::optional<Segment> next =
        segment.may_continue ? driver.segment_at(end) : std::nullopt;
    if (!next || !next->may_continue || next->start + next->size <= end) {
      fail_past_allocation(data, size, available);
    }
    segment = *next;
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
  const std::lock_guard lock(mutex_);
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

Device& Runtime::device(int ordinal) {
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

void Runtime::adopt_if_loaded() {
  if (settled_ || dlopen(vendor_.soname, RTLD_LAZY | RTLD_NOLOAD) == nullptr) {
    return;
  }
  const std::lock_guard lock(mutex_);
  try {
    load();
  } catch (const Error&) {
    settled_ = true;  // It is too old. device() says so to those who ask.
  }
}

Device* Runtime::locate(const void* data, std::uint64_t size) {
  Driver* driver = usable_driver_;
  if (driver == nullptr) {
    return nullptr;
  }
  const std::optional<Segment> segment = driver->segment_at(address_of(data));
  if (!segment) {
    return nullptr;
  }
  require_whole_range(*driver, *segment, data, size);
  return &device_at(segment->place);
}

Runtime::Known* Runtime::find(Place place) const {
  for (Known* known = newest_; known != nullptr; known = known->older) {
    const Context& context = known->device.context();
    const bool matches = place.context == nullptr
                             ? known->is_primary && context.place().ordinal == place.ordinal
                             : context.place() == place;
    if (matches && context.is_alive()) {
      return known;
    }
  }
  return nullptr;
}

Device& Runtime::device_at(Place place) {
  if (Known* known = find(place)) {
    return known->device;
  }
  if (is_exiting()) {
    base::fail(ErrorCode::device_failure, "the GPU cannot be used while the process exits");
  }
  const std::lock_guard lock(mutex_);
  const bool primary = place.context == nullptr;
  if (primary) {
    const base::SignalGuard guard;
    place = driver_->primary(place.ordinal);
  }
  Known* known = find(place);
  if (known == nullptr) {
    known = new Known{{kind(), *driver_, place, pins_}, primary, newest_};
    newest_ = known;
  } else if (primary) {
    known->is_primary = true;
  }
  return known->device;
}

}  // namespace yonder::memory::gpu

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/error.hpp"
#include "memory/lookup.hpp"
#include "memory/range.hpp"
#include "yonder/memory.hpp"

namespace yonder {
namespace {

using memory::address_of;
using memory::Copy;
using memory::Device;

constexpr std::uint64_t relay_size = 4U << 20U;

void copy_on(Device& device, const Copy& copy) {
  const auto stream = device.open_stream();
  stream->copy(copy);
  const memory::Stream::Ticket ticket = stream->mark();
  // drain() does the waiting, and reached() reports a failure.
  do {
    stream->drain();
  } while (!stream->reached(ticket));
}

bool overlaps(const Copy& copy) {
  const auto [low, high] = std::minmax({address_of(copy.to), address_of(copy.from)});
  return high - low < copy.size;
}

void copy_through_host(Device& target, Device& source, const Copy& copy) {
  std::vector<std::byte> relay(std::min(copy.size, relay_size));
  // As in memmove, so that overlapping bytes are read before they are written.
  const bool backwards = address_of(copy.to) > address_of(copy.from);
  for (std::uint64_t done = 0; done < copy.size; done += relay.size()) {
    const std::uint64_t size = std::min<std::uint64_t>(relay.size(), copy.size - done);
    const std::uint64_t offset = backwards ? copy.size - done - size : done;
    copy_on(source, {relay.data(), copy.from + offset, size});
    copy_on(target, {copy.to + offset, relay.data(), size});
  }
}

}  // namespace

void copy(Span to, ConstSpan from) {
  if (to.size() < from.size()) {
    base::fail(ErrorCode::out_of_range, "cannot copy ", from.size(), " bytes into ", to.size());
  }
  if (from.size() == 0) {
    return;
  }
  if (to.data() == nullptr || from.data() == nullptr) {
    base::fail(ErrorCode::invalid_argument, "cannot copy to or from a null pointer");
  }
  const Copy whole{static_cast<std::byte*>(to.data()), static_cast<const std::byte*>(from.data()),
                   from.size()};
  Device* target = memory::locate(whole.to, whole.size);
  Device* source = memory::locate(whole.from, whole.size);
  if (target == nullptr && source == nullptr) {
    std::memmove(whole.to, whole.from, whole.size);
  } else if (target == nullptr || source == nullptr) {
    copy_on(target != nullptr ? *target : *source, whole);
  } else if (target->memory().kind == source->memory().kind && !overlaps(whole)) {
    copy_on(*target, whole);
  } else {
    copy_through_host(*target, *source, whole);
  }
}

}  // namespace yonder

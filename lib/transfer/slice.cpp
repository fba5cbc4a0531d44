#include "transfer/slice.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "peer/link.hpp"
#include "peer/node.hpp"
#include "peer/session.hpp"
#include "transfer/copier.hpp"
#include "transfer/slots.hpp"

namespace yonder::transfer {
namespace {

constexpr std::uint64_t KiB = 1024;
constexpr std::uint64_t MiB = 1024 * KiB;

/// As long a time as usual_slice_bytes takes, at the speed of a copy within a GPU.
constexpr std::uint64_t device_slice_bytes = 1024 * MiB;
constexpr std::size_t first_list_pieces = 16384;
constexpr std::uint64_t least_staged_bytes = 512 * KiB;
constexpr std::uint64_t least_packed_bytes = 256 * KiB;

/// Up to where packing beats an operation for each piece: see docs/performance.md.
std::uint64_t default_pack_below(const fabric::Offer& provider) {
  return fabric::runs_on_nic(provider.name) ? 4 * KiB : 128 * KiB;
}

/// Whether `next` can share a slice with `first`.
bool goes_with(const Job& job, const Slice& slice, const Segment& next) {
  const Layout& layout = job.layout;
  peer::Remote& remote = *layout.remotes[next.remote];
  peer::Remote& first_remote = *layout.remotes[slice.first().remote];
  const Place& place = layout.places[next.place];
  memory::Device* device = place.range.device;
  if (remote.revoked) {
    peer::refuse_closed(remote.descriptor);
  }
  if (remote.descriptor.memory != first_remote.descriptor.memory ||
      device != layout.places[slice.first().place].range.device ||
      choose_carrier(job, remote, place).carrier != slice.carrier) {
    return false;
  }
  if (slice.carrier != Carrier::local) {
    return true;
  }
  // One slice has one way of reaching its source.
  return job.write ? next.place == slice.first().place
                   : remote.source(device).mapped == first_remote.source(device).mapped;
}

}  // namespace

bool Slice::is_contiguous_here() const {
  return std::adjacent_find(segments.begin(), segments.end(), [](const auto& a, const auto& b) {
           return a.place != b.place || a.local + a.size != b.local;
         }) == segments.end();
}

bool Slice::is_contiguous_there() const {
  return std::adjacent_find(segments.begin(), segments.end(), [](const auto& a, const auto& b) {
           return a.remote != b.remote || a.offset + a.size != b.offset;
         }) == segments.end();
}

CarrierChoice choose_carrier(const Job& job, peer::Remote& remote, const Place& place) {
  static const base::Reason second_reader =
      base::reason("the local path has this region mapped for another GPU");

  const peer::Session& session = *job.session;
  if (session.neighbour() == nullptr) {
    return {Carrier::wire, session.terms.local_obstacle};
  }
  memory::Device* device = place.range.device;
  const Memory::Kind here = memory_of(device).kind;
  const Memory::Kind there = remote.descriptor.memory.kind;
  const Carrier second_best = here == there && device != nullptr ? Carrier::bounce : Carrier::relay;
  if (job.best_carrier != Carrier::local) {
    return {std::max(job.best_carrier, second_best), job.demoted_because};
  }
  if ((job.write ? here : there) != Memory::Kind::host && here != there) {
    // Mapping the source would start a GPU runtime in a process that may have no use for one.
    return {Carrier::relay, nullptr};
  }
  base::Reason obstacle;
  if (!job.write) {
    const peer::Remote::Source& source = remote.source(device);
    const bool foreign = there != Memory::Kind::host && source.reader != device;
    obstacle = foreign && !source.obstacle ? second_reader : source.obstacle;
  } else if (device == nullptr && !(place.block && place.block->owns_memory())) {
    obstacle = session.terms.peer_read_obstacle;
  }
  return {obstacle ? second_best : Carrier::local, obstacle};
}

std::size_t Cutter::Limits::count_at_a_glance(const Job& job) const {
  const Layout& layout = job.layout;
  if (layout.remotes.size() > 1 || layout.places.size() > 1 || job.next_offset > 0 ||
      layout.largest >= alone_from) {
    return 0;
  }
  const std::size_t left = layout.segments.size() - job.next_segment;
  if (left <= segments && job.uncut_bytes() <= bytes_together) {
    return left;
  }
  const bool all_alike = layout.bytes / layout.segments.size() == layout.largest;
  return all_alike ? std::min<std::size_t>(segments, bytes_together / layout.largest) : 0;
}

Cutter::Cutter(peer::Link& link)
    : link_(link),
      slot_size_(link.session().terms.slot_size),
      pack_below_(link.node().settings().pack_below.value_or(default_pack_below(link.provider()))) {
}

Cutter::Limits Cutter::local_limits(const Job& job, Carrier carrier, const peer::Remote& remote,
                                    const Place& place) const {
  const bool device_here = place.range.device != nullptr;
  const bool device_there = remote.descriptor.memory.kind != Memory::Kind::host;
  if (carrier == Carrier::local && device_here && device_there) {
    // The lists start short and double, so that the GPU is at work while the next one is made.
    const std::size_t room =
        job.write ? Slot::max_pieces(slot_size_) : slot_size_ / sizeof(memory::Copy);
    const std::size_t segments = std::min(room, std::max(job.next_segment, first_list_pieces));
    return {device_slice_bytes, device_slice_bytes, segments, 4 * MiB};
  }
  if (carrier == Carrier::relay || device_here || device_there) {
    const std::uint64_t bytes =
        carrier == Carrier::bounce ? slot_size_ : std::min(slot_size_, usual_slice_bytes);
    return {bytes, bytes, Slot::max_pieces(slot_size_), bytes};
  }
  return {usual_slice_bytes, usual_slice_bytes, Copier::scratch_pieces, usual_slice_bytes};
}

Cutter::Limits Cutter::wire_limits(const Job& job, const peer::Remote& remote, const Place& place,
                                   std::uint64_t most_bytes) const {
  const memory::Device* device = place.range.device;
  const peer::Attachment* attachment = link_.directory().find(remote.handle);
  if (attachment == nullptr) {
    peer::refuse_closed(remote.descriptor);
  }
  const bool staged = !attachment->key || link_.registrar().obstacle(memory_of(device).kind);
  const bool on_cpu = device == nullptr && remote.descriptor.memory.kind == Memory::Kind::host;
  const std::uint64_t room = std::min(slot_size_, most_bytes);
  // A step through a slot costs messages, and through a GPU much more, so it is large. Towards the
  // end the steps shrink, so that their stages still overlap and the lanes finish together.
  const std::uint64_t share = job.uncut_bytes() / link_.session().terms.lanes / 2;
  const std::uint64_t alone =
      std::min(room, staged && !on_cpu ? std::max(share, least_staged_bytes) : usual_slice_bytes);
  const std::uint64_t together =
      std::min(room, on_cpu ? std::clamp(share / 2, least_packed_bytes, usual_slice_bytes)
                            : std::max(share, usual_slice_bytes));
  // What passes through a slot anyway loses nothing by sharing it.
  return {alone, together, Slot::max_pieces(slot_size_),
          staged ? together : std::min(pack_below_, together)};
}

Slice Cutter::cut(Job& job, std::uint64_t most_bytes) const {
  const std::span<const Segment> rest = job.layout.segments.subspan(job.next_segment);
  const Segment& first = rest.front();
  peer::Remote& remote = *job.layout.remotes[first.remote];
  const Place& place = job.layout.places[first.place];
  if (remote.revoked) {
    peer::refuse_closed(remote.descriptor);
  }
  CarrierChoice choice = choose_carrier(job, remote, place);
  const Limits limits = choice.carrier == Carrier::wire
                            ? wire_limits(job, remote, place, most_bytes)
                            : local_limits(job, choice.carrier, remote, place);
  Slice slice{rest.first(1), job.next_offset,
              std::min(first.size - job.next_offset, limits.bytes_alone), choice.carrier,
              std::move(choice.reason)};

  if (const std::size_t alike = limits.count_at_a_glance(job); alike > 0) {
    slice.segments = rest.first(alike);
    slice.bytes = alike == rest.size() ? job.uncut_bytes() : alike * first.size;
  } else if (slice.bytes == first.size && first.size < limits.alone_from) {
    std::size_t count = 1;
    std::uint64_t bytes = first.size;
    for (const std::size_t most = std::min(rest.size(), limits.segments); count < most; ++count) {
      const Segment& next = rest[count];
      const Segment& before = rest[count - 1];
      if (next.size >= limits.alone_from || bytes + next.size > limits.bytes_together ||
          ((next.remote != before.remote || next.place != before.place) &&
           !goes_with(job, slice, next))) {
        break;
      }
      bytes += next.size;
    }
    slice.segments = rest.first(count);
    slice.bytes = bytes;
  }

  job.bytes_cut += slice.bytes;
  job.next_offset += slice.bytes;
  if (job.next_offset >= first.size) {
    job.next_segment += slice.segments.size();
    job.next_offset = 0;
  }
  return slice;
}

}  // namespace yonder::transfer

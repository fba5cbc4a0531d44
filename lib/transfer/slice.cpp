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

/// A GPU copies this much within its memory in about the time that usual_slice_bytes take
/// elsewhere.
constexpr std::uint64_t device_slice_bytes = 1024 * MiB;
constexpr std::size_t first_list_pieces = 16384;
constexpr std::uint64_t least_staged_bytes = 512 * KiB;
constexpr std::uint64_t least_packed_bytes = 256 * KiB;

/// Returns the piece size below which packing beats one operation for each piece. See
/// docs/performance.md.
std::uint64_t default_pack_below(const fabric::Offer& provider) {
  return fabric::runs_on_nic(provider.name) ? 4 * KiB : 128 * KiB;
}

/// Returns whether the segment `next` can be added to `slice`.
bool goes_with(const Job& job, const Slice& slice, const Segment& next) {
  const Layout& layout = job.layout;
  peer::Remote& remote = *layout.remotes[next.remote];
  peer::Remote& first_remote = *layout.remotes[slice.first().remote];
  const LocalBuffer& local_buffer = layout.local_buffers[next.local_buffer];
  memory::Device* device = local_buffer.range.device;
  if (remote.revoked) {
    peer::refuse_closed(remote.descriptor);
  }
  if (remote.descriptor.memory != first_remote.descriptor.memory ||
      device != layout.local_buffers[slice.first().local_buffer].range.device ||
      choose_transport(job, remote, local_buffer).transport != slice.transport) {
    return false;
  }
  if (slice.transport != Transport::local) {
    return true;
  }
  // All segments of a local slice must reach their source through the same mapping or system call.
  return job.write ? next.local_buffer == slice.first().local_buffer
                   : remote.source(device).mapped == first_remote.source(device).mapped;
}

}  // namespace

bool Slice::is_contiguous_here() const {
  return std::adjacent_find(segments.begin(), segments.end(), [](const auto& a, const auto& b) {
           return a.local_buffer != b.local_buffer || a.local + a.size != b.local;
         }) == segments.end();
}

bool Slice::is_contiguous_there() const {
  return std::adjacent_find(segments.begin(), segments.end(), [](const auto& a, const auto& b) {
           return a.remote != b.remote || a.offset + a.size != b.offset;
         }) == segments.end();
}

TransportChoice choose_transport(const Job& job, peer::Remote& remote,
                                 const LocalBuffer& local_buffer) {
  static const base::Reason second_reader =
      base::reason("the local path has this region mapped for another GPU");

  const peer::Session& session = *job.session;
  if (session.local_peer() == nullptr) {
    return {Transport::wire, session.parameters.no_local_reason};
  }
  memory::Device* device = local_buffer.range.device;
  const Memory::Kind here = memory_of(device).kind;
  const Memory::Kind there = remote.descriptor.memory.kind;
  const Transport second_best =
      here == there && device != nullptr ? Transport::bounce : Transport::relay;
  if (job.best_transport != Transport::local) {
    return {std::max(job.best_transport, second_best), job.demoted_because};
  }
  if ((job.write ? here : there) != Memory::Kind::host && here != there) {
    // Mapping the source would start a GPU runtime in a process that may have no use for one.
    return {Transport::relay, nullptr};
  }
  base::Reason fallback_reason;
  if (!job.write) {
    const peer::Remote::Source& source = remote.source(device);
    const bool foreign = there != Memory::Kind::host && source.reader != device;
    fallback_reason = foreign && !source.fallback_reason ? second_reader : source.fallback_reason;
  } else if (device == nullptr && !(local_buffer.block && local_buffer.block->owns_memory())) {
    fallback_reason = session.parameters.no_peer_read_reason;
  }
  return {fallback_reason ? second_best : Transport::local, fallback_reason};
}

std::size_t Slicer::Limits::count_without_scan(const Job& job) const {
  const Layout& layout = job.layout;
  if (layout.remotes.size() > 1 || layout.local_buffers.size() > 1 || job.next_offset > 0 ||
      layout.largest >= alone_from) {
    return 0;
  }
  const std::size_t left = layout.segments.size() - job.next_segment;
  if (left <= segments && job.unsliced_bytes() <= bytes_together) {
    return left;
  }
  const bool all_alike = layout.bytes / layout.segments.size() == layout.largest;
  return all_alike ? std::min<std::size_t>(segments, bytes_together / layout.largest) : 0;
}

Slicer::Slicer(peer::Link& link)
    : link_(link),
      slot_size_(link.session().parameters.slot_size),
      pack_below_(link.node().settings().pack_below.value_or(default_pack_below(link.provider()))) {
}

Slicer::Limits Slicer::local_limits(const Job& job, Transport transport, const peer::Remote& remote,
                                    const LocalBuffer& local_buffer) const {
  const bool device_here = local_buffer.range.device != nullptr;
  const bool device_there = remote.descriptor.memory.kind != Memory::Kind::host;
  if (transport == Transport::local && device_here && device_there) {
    // The copy lists start short and double, so that the GPU works while the next list is built.
    const std::size_t room =
        job.write ? Slot::max_pieces(slot_size_) : slot_size_ / sizeof(memory::Copy);
    const std::size_t segments = std::min(room, std::max(job.next_segment, first_list_pieces));
    return {device_slice_bytes, device_slice_bytes, segments, 4 * MiB};
  }
  if (transport == Transport::relay || device_here || device_there) {
    const std::uint64_t bytes =
        transport == Transport::bounce ? slot_size_ : std::min(slot_size_, usual_slice_bytes);
    return {bytes, bytes, Slot::max_pieces(slot_size_), bytes};
  }
  return {usual_slice_bytes, usual_slice_bytes, Copier::scratch_pieces, usual_slice_bytes};
}

Slicer::Limits Slicer::wire_limits(const Job& job, const peer::Remote& remote,
                                   const LocalBuffer& local_buffer,
                                   std::uint64_t most_bytes) const {
  const memory::Device* device = local_buffer.range.device;
  const peer::ImportedRegion* imported = link_.imports().find(remote.handle);
  if (imported == nullptr) {
    peer::refuse_closed(remote.descriptor);
  }
  const bool staged =
      !imported->key || link_.registrar().unsupported_reason(memory_of(device).kind);
  const bool on_cpu = device == nullptr && remote.descriptor.memory.kind == Memory::Kind::host;
  const std::uint64_t room = std::min(slot_size_, most_bytes);
  // A staged step costs control messages, and GPU copies cost more still, so such steps are large.
  // Near the end of a job they shrink, so that their stages still overlap and the lanes finish
  // together.
  const std::uint64_t share = job.unsliced_bytes() / link_.session().parameters.lanes / 2;
  const std::uint64_t alone =
      std::min(room, staged && !on_cpu ? std::max(share, least_staged_bytes) : usual_slice_bytes);
  const std::uint64_t together =
      std::min(room, on_cpu ? std::clamp(share / 2, least_packed_bytes, usual_slice_bytes)
                            : std::max(share, usual_slice_bytes));
  // Staged pieces pass through a slot anyway, so they are packed whatever their size.
  return {alone, together, Slot::max_pieces(slot_size_),
          staged ? together : std::min(pack_below_, together)};
}

Slice Slicer::next_slice(Job& job, std::uint64_t most_bytes) const {
  const std::span<const Segment> rest = job.layout.segments.subspan(job.next_segment);
  const Segment& first = rest.front();
  peer::Remote& remote = *job.layout.remotes[first.remote];
  const LocalBuffer& local_buffer = job.layout.local_buffers[first.local_buffer];
  if (remote.revoked) {
    peer::refuse_closed(remote.descriptor);
  }
  TransportChoice choice = choose_transport(job, remote, local_buffer);
  const Limits limits = choice.transport == Transport::wire
                            ? wire_limits(job, remote, local_buffer, most_bytes)
                            : local_limits(job, choice.transport, remote, local_buffer);
  Slice slice{rest.first(1), job.next_offset,
              std::min(first.size - job.next_offset, limits.bytes_alone), choice.transport,
              std::move(choice.reason)};

  if (const std::size_t alike = limits.count_without_scan(job); alike > 0) {
    slice.segments = rest.first(alike);
    slice.bytes = alike == rest.size() ? job.unsliced_bytes() : alike * first.size;
  } else if (slice.bytes == first.size && first.size < limits.alone_from) {
    std::size_t count = 1;
    std::uint64_t bytes = first.size;
    for (const std::size_t most = std::min(rest.size(), limits.segments); count < most; ++count) {
      const Segment& next = rest[count];
      const Segment& before = rest[count - 1];
      if (next.size >= limits.alone_from || bytes + next.size > limits.bytes_together ||
          ((next.remote != before.remote || next.local_buffer != before.local_buffer) &&
           !goes_with(job, slice, next))) {
        break;
      }
      bytes += next.size;
    }
    slice.segments = rest.first(count);
    slice.bytes = bytes;
  }

  job.sliced_bytes += slice.bytes;
  job.next_offset += slice.bytes;
  if (job.next_offset >= first.size) {
    job.next_segment += slice.segments.size();
    job.next_offset = 0;
  }
  return slice;
}

}  // namespace yonder::transfer

#include <utility>

#include "base/error.hpp"
#include "peer/session.hpp"
#include "transfer/piece_list.hpp"
#include "transfer/step.hpp"

// The stages of a Step between two processes on one host.
namespace yonder::transfer {

using peer::Message;

void Step::choose_local_path() {
  const Transport transport = slice().transport;
  path_.initiator = path_.owner = Route::local;
  path_.connection_reason = slice().transport_reason;
  if (path_.connection_reason) {
    (write ? path_.initiator : path_.owner) =
        transport == Transport::bounce ? Route::bounced : Route::staged;
  }
  const bool from_host =
      transport == Transport::relay || remote().descriptor.memory.kind == Memory::Kind::host;
  needs_slot_ = write ? transport != Transport::local
                      : device() != nullptr && (from_host || slice().segments.size() > 1);
  if (needs_slot_) {
    path_.initiator_reason = staging_.copier.fallback_reason(device(), slice().segments.size());
  }
}

void Step::prepare_local() {
  if (slice().transport != Transport::local && write) {
    copy_through_slot();
  } else if (slice().transport != Transport::local) {
    base::Writer out = ask(Message::fetch);
    out.put(slice().transport == Transport::bounce ? peer::SlotAccess::device_mapping
                                                   : peer::SlotAccess::host_mapping);
    put_pieces(out, job().layout, slice(), false);
  }
}

void Step::copy_local() {
  if (write) {
    ask_owner_to_pull();
  } else if (leased_) {
    auto* const source = const_cast<std::byte*>(lease_mapping_.get());  // NOLINT(*-const-cast)
    const auto room = slot_ != nullptr ? slot_->list() : staging_.copier.scratch();
    if (slice().transport == Transport::bounce) {
      copying_ = staging_.copier.run(device(), list_through(source, room));
    } else {
      copying_ = staging_.copier.pull(device(), list_through(source, room), nullptr, slot_);
      release_lease();
    }
  } else {
    pull_from_region();
  }
}

void Step::pull_from_region() {
  const bool bounces = device() != nullptr && remote().descriptor.memory.kind == Memory::Kind::host;
  std::span<memory::Copy> room = staging_.copier.scratch();
  if (slot_ != nullptr) {
    room = bounces ? slot_->list() : slot_->long_list();
  }
  const Slice& part = slice();
  const CopyList list{room.first(part.segments.size()), size, bypasses_cache()};
  memory::Copy* copy = list.copies.data();
  std::uint32_t current = UINT32_MAX;
  const std::byte* origin = nullptr;
  for (const Segment& segment : part.segments) {
    if (std::exchange(current, segment.remote) != segment.remote) {
      origin = job().layout.remotes[current]->source(device()).origin;
    }
    // NOLINTNEXTLINE(clang-analyzer-core.NullPointerArithm): the first segment sets origin.
    *copy++ = {segment.local, origin + segment.offset, segment.size};
  }
  if (list.copies.size() == 1) {
    list.copies[0] = {list.copies[0].to + part.skip, list.copies[0].from + part.skip, size};
  }
  const peer::LocalPeer* process =
      remote().source(device()).mapped ? nullptr : link_.session().local_peer();
  copying_ = staging_.copier.pull(device(), list, process, bounces ? slot_ : nullptr);
}

void Step::ask_owner_to_pull() {
  const bool relayed = slot_ != nullptr;
  const fabric::Range range = slab_ != nullptr ? slab_->range()
                              : relayed        ? fabric::Range{slot_->data(), slot_->size()}
                                               : local_buffer().range;
  RegisteredBlock* const block = local_buffer().block.get();
  memory::Share own_share;
  const memory::Share* share = &own_share;
  try {
    if (relayed) {
      share = slab_ != nullptr ? &slab_->share() : &slot_->share();
    } else if (range.device == nullptr) {
      share = block != nullptr && block->owns_memory() ? &block->share() : share;
    } else if (link_.session().local_peer()->is_this_process()) {
      // The owner can use our addresses, and GPU runtimes refuse to map a process's own memory.
    } else if (block != nullptr) {
      share = &block->share();
    } else {
      own_share = range.device->share(range.data, range.size);
    }
  } catch (const Error& refusal) {
    throw Error(ErrorCode::fallback_refused, refusal.what());
  }
  base::Writer out = ask(Message::pull);
  peer::put_memory(out, memory_of(range.device));
  out.put(std::uint64_t{reinterpret_cast<std::uintptr_t>(range.data)}).put(range.size);
  peer::put_share(out, *share);
  put_pieces(out.flag(relayed).flag(bypasses_cache()), job().layout, slice(), !relayed);
}

}  // namespace yonder::transfer

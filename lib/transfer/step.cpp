#include "transfer/step.hpp"

#include <utility>

#include "base/error.hpp"
#include "peer/session.hpp"
#include "transfer/host_copy.hpp"

namespace yonder::transfer {

using peer::Message;

namespace {

Error refusal_of(const StepPath& step_path) {
  return base::error(ErrorCode::fallback_refused,
                     "only a slower path is open: ", step_path.explanation());
}

}  // namespace

void Step::start(Assignment assignment, std::uint64_t number) {
  assignment_ = std::move(assignment);
  number_ = number;
  stage_ = Stage::choose;
  write = job().write;
  size = slice().bytes;
  local_descriptor = nullptr;
  needs_slot_ = needs_flush_there_ = false;
}

Step::State Step::advance(bool& progressed) {
  while (stage_ != Stage::over) {
    try {
      if (copying_.running() && !copying_.finished()) {
        return State::polling;
      }
      if (on_wire_ || awaiting_lease_ || awaiting_done_) {
        return State::waiting;
      }
      if (failure_ || job().aborted) {
        release_lease();
        stage_ = Stage::over;
      } else if (!run_stage()) {
        return State::lacking_slot;
      }
    } catch (...) {
      failure_ = base::current_error();
    }
    progressed = true;
  }
  return State::over;
}

bool Step::run_stage() {
  switch (stage_) {
    case Stage::choose:
      if (by_wire()) {
        choose_initiator_side();
        choose_owner_side();
      } else {
        choose_local_path();
      }
      if (!job().allow_fallback && path_.is_fallback()) {
        throw refusal_of(path_);
      }
      break;
    case Stage::prepare:
      if (needs_slot_ && !acquire_slot()) {
        return false;
      }
      by_wire() ? prepare_wire() : prepare_local();
      break;
    case Stage::transmit:
      by_wire() ? transmit() : copy_local();
      break;
    case Stage::deliver:
      if (by_wire()) {
        deliver();
      }
      break;
    case Stage::commit:
      if (write && leased_) {
        commit();
      }
      break;
    default:
      if (!write) {
        // The release is sent this late so that it shares a packet with the next step's request.
        release_lease();
        require_owner_kept_memory();
      }
  }
  stage_ = static_cast<Stage>(static_cast<int>(stage_) + 1);
  return true;
}

bool Step::bypasses_cache() const { return job().layout.bytes >= uncached_transfer_bytes; }

bool Step::acquire_slot() {
  fabric::Registrar& registrar = link_.registrar();
  const bool registered = by_wire() && registrar.wants_local(nullptr);
  slot_ = staging_.slots.acquire(&link_, device(), registered ? &registrar : nullptr);
  if (slot_ == nullptr) {
    return false;
  }
  if (slice().transport == Transport::bounce && write) {
    slab_ = &slot_->shared_slab(*device());
  } else if (by_wire() && !link_.provider().host_only()) {
    slab_ = staging_.slots.registered_slab(*slot_, device(), registrar);
  }
  if (slab_ == nullptr) {
    local = slot_->data();
    local_descriptor = registered ? slot_->mr_cache().require(registrar).descriptor() : nullptr;
    return true;
  }
  local = slab_->data();
  if (by_wire()) {
    local_descriptor = slab_->mr_cache().require(registrar).descriptor();
    path_.initiator = std::min(path_.initiator, Route::bounced);
  }
  return true;
}

base::Writer Step::ask(Message type) {
  base::Writer out = link_.send(type);
  (type == Message::fetch || type == Message::reserve ? awaiting_lease_ : awaiting_done_) = true;
  out.put(id_);
  return out;
}

CopyList Step::list_through(std::byte* buffer, std::span<memory::Copy> room) const {
  const CopyList list{room.first(slice().segments.size()), size, !write && bypasses_cache()};
  memory::Copy* copy = list.copies.data();
  for (const Segment& segment : slice().segments) {
    std::byte* const outside = segment.local + slice().skip;
    const std::uint64_t bytes = slice().size_of(segment);
    *copy++ = write ? memory::Copy{buffer, outside, bytes} : memory::Copy{outside, buffer, bytes};
    buffer += bytes;
  }
  return list;
}

void Step::copy_through_slot() {
  copying_ = staging_.copier.run(device(), list_through(local, slot_->list()));
}

// A read within one host needs no help from the owner, so it succeeds even after the owner has
// disconnected us and reused the memory. The owner signals the disconnection before it reuses
// anything, so checking after the copy is enough.
void Step::require_owner_kept_memory() const {
  if (by_wire() ? link_.provider().host_only() && link_.channel().peer_has_left()
                : link_.session().local_peer()->has_cut_us_off()) {
    base::fail(ErrorCode::disconnected, "disconnected from ", link_.session().address(),
               ": the peer closed the connection");
  }
}

void Step::release_lease() {
  if (std::exchange(leased_, false)) {
    link_.send(Message::release).put(id_);
  }
}

void Step::on_answer(Message type, base::Reader& in) {
  const bool expected = type == Message::lease  ? awaiting_lease_
                        : type == Message::done ? awaiting_done_
                                                : awaiting_lease_ || awaiting_done_;
  in.require(expected, "it answers a step that asked nothing");
  awaiting_lease_ = awaiting_done_ = false;
  if (type == Message::failed) {
    const Error refusal = peer::get_error(in);
    failure_ = base::error(refusal.code(), "at the owner, ", refusal.what());
    return;
  }
  if (base::Reason fallback_reason = peer::get_reason(in, "at the owner, ")) {
    path_.owner_reason = std::move(fallback_reason);
    if (!job().allow_fallback) {
      failure_ = refusal_of(path_);
    }
  }
  if (type != Message::lease) {
    return;
  }
  leased_ = true;
  try {
    if (by_wire()) {
      if (in.flag()) {
        path_.owner = std::min(path_.owner, Route::bounced);
      }
      lease_key_ = link_.registrar().import(fabric::get_key(in));
    } else {
      const base::ByteView handle = in.blob();
      lease_mapping_ = mappings_.get(
          slice().transport == Transport::bounce ? *device() : memory::host(), handle,
          in.get<std::uint64_t>(), link_.session().parameters.slot_size, link_.worker().now());
    }
  } catch (const Error& failure) {
    failure_ = failure;
  }
}

void Step::finish(Scheduler& scheduler, const Error* interruption) noexcept {
  std::exchange(copying_, {}).drain();
  if (awaiting_done_ && !by_wire()) {
    link_.session().await_peers_copies();
  }
  if (slot_ != nullptr) {
    staging_.slots.release(std::exchange(slot_, nullptr));
  }
  slab_ = nullptr;
  own_mr_.reset();
  lease_key_ = {};
  lease_mapping_.reset();
  leased_ = on_wire_ = awaiting_lease_ = awaiting_done_ = false;
  stage_ = Stage::over;
  scheduler.report(assignment_, path_, link_,
                   interruption != nullptr ? interruption : (failure_ ? &*failure_ : nullptr));
  assignment_ = {};
  path_ = {};
  failure_.reset();
}

}  // namespace yonder::transfer

#include "transfer/step.hpp"

#include <utility>

#include "base/error.hpp"
#include "peer/session.hpp"
#include "transfer/host_copy.hpp"
#include "transfer/piece_list.hpp"

namespace yonder::transfer {

using peer::Message;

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
      if (slice().local) {
        choose_local_way();
      } else {
        choose_initiator_side();
        choose_owner_side();
      }
      if (!job().allow_fallback && way_.is_fallback()) {
        base::fail(ErrorCode::fallback_refused, "only a slower path is open: ", way_.explanation());
      }
      stage_ = Stage::prepare;
      break;
    case Stage::prepare:
      if (needs_slot_ && !acquire_slot()) {
        return false;
      }
      stage_ = slice().local ? Stage::conclude : Stage::transmit;
      prepare();
      break;
    case Stage::transmit:
      stage_ = Stage::deliver;
      transmit();
      break;
    case Stage::deliver:
      stage_ = Stage::conclude;
      deliver();
      break;
    default:
      stage_ = Stage::over;
      conclude();
  }
  return true;
}

void Step::choose_local_way() {
  way_.initiator = way_.owner = Route::local;
  if (!write && device() != nullptr) {
    const bool from_host = remote().descriptor.memory.kind == Memory::Kind::host;
    needs_slot_ = from_host || slice().segments.size() > 1;
    way_.initiator_reason = workshop_.copier.obstacle(device(), slice().segments.size());
  }
}

void Step::choose_initiator_side() {
  const peer::Session& session = link_.session();
  way_.connection_reason =
      slice().not_local_because ? slice().not_local_because : session.terms.detour;
  if (!way_.connection_reason && assignment_.bulk && session.terms.lanes > 1) {
    way_.connection_reason = session.lane_obstacle();
  }
  fabric::Registrar& registrar = link_.registrar();
  local = slice().first().local + slice().skip;
  way_.initiator_reason = registrar.obstacle(memory_of(device()).kind);
  if (!slice().is_contiguous_here()) {
    way_.initiator = Route::packed;
    if (base::Reason obstacle = workshop_.copier.obstacle(device(), slice().segments.size())) {
      way_.initiator_reason = std::move(obstacle);
    }
    needs_slot_ = true;
    return;
  }
  if (!way_.initiator_reason && registrar.wants_local(device())) {
    const fabric::Registered* registered = nullptr;
    if (place().block) {
      auto outcome = place().block->registrations.with(registrar);
      registered = outcome.region;
      way_.initiator_reason = std::move(outcome.reason);
    } else {
      try {
        own_registration_ =
            registrar.add({local, size, device()}, {.destination = !write, .source = write});
        registered = own_registration_.get();
      } catch (const Error& refusal) {
        way_.initiator_reason = base::reason(refusal.what());
      }
    }
    local_descriptor = registered != nullptr ? registered->descriptor() : nullptr;
  }
  needs_slot_ = way_.initiator_reason != nullptr;
  way_.initiator = needs_slot_ ? Route::staged : Route::direct;
}

void Step::choose_owner_side() {
  const peer::Attachment* attachment = link_.directory().find(remote().handle);
  if (attachment == nullptr) {
    refuse_closed(remote());
  }
  way_.owner_reason = attachment->staged_because;
  if (!slice().is_contiguous_there()) {
    way_.owner = Route::packed;
  } else if (!attachment->key) {
    way_.owner = Route::staged;
  } else {
    way_.owner = Route::direct;
    remote_address = attachment->key->base() + slice().first().offset + slice().skip;
    remote_key = attachment->key->key();
    needs_flush_there_ = attachment->needs_flush;
  }
}

bool Step::acquire_slot() {
  fabric::Registrar& registrar = link_.registrar();
  const bool registered = !slice().local && registrar.wants_local(nullptr);
  slot_ = workshop_.slots.acquire(&link_, device(), registered ? &registrar : nullptr);
  if (slot_ != nullptr) {
    local = slot_->data();
    local_descriptor =
        registered ? slot_->registrations().require(registrar).descriptor() : nullptr;
  }
  return slot_ != nullptr;
}

base::Writer Step::ask(Message type) {
  base::Writer out = link_.send(type);
  (type == Message::fetch || type == Message::reserve ? awaiting_lease_ : awaiting_done_) = true;
  out.put(id_);
  return out;
}

void Step::prepare() {
  if (slice().local) {
    return write ? ask_owner_to_pull() : pull_from_owner();
  }
  if (way_.owner != Route::direct) {
    base::Writer out = ask(write ? Message::reserve : Message::fetch);
    if (!write) {
      put_pieces(out, job().layout, slice(), false);
    }
  }
  if (write && slot_ != nullptr) {
    copy_through_slot();
  }
}

void Step::copy_through_slot() {
  const CopyList list{slot_->list().first(slice().segments.size()), size,
                      !write && job().layout.bytes >= uncached_transfer_bytes};
  std::byte* in_slot = slot_->data();
  memory::Copy* copy = list.copies.data();
  for (const Segment& segment : slice().segments) {
    std::byte* const outside = segment.local + slice().skip;
    const std::uint64_t bytes = slice().size_of(segment);
    *copy++ = write ? memory::Copy{in_slot, outside, bytes} : memory::Copy{outside, in_slot, bytes};
    in_slot += bytes;
  }
  copying_ = workshop_.copier.run(device(), list);
}

void Step::pull_from_owner() {
  const bool bounces = device() != nullptr && remote().descriptor.memory.kind == Memory::Kind::host;
  const std::span<memory::Copy> room = slot_ == nullptr ? workshop_.copier.scratch()
                                       : bounces        ? slot_->list()
                                                        : slot_->long_list();
  const CopyList list{room.first(slice().segments.size()), size,
                      job().layout.bytes >= uncached_transfer_bytes};
  memory::Copy* copy = list.copies.data();
  std::uint32_t current = UINT32_MAX;
  const std::byte* origin = nullptr;
  for (const Segment& segment : slice().segments) {
    if (std::exchange(current, segment.remote) != segment.remote) {
      origin = job().layout.remotes[current]->source(device()).origin;
    }
    *copy++ = {segment.local + slice().skip, origin + segment.offset + slice().skip,
               slice().size_of(segment)};
  }
  const peer::Neighbour* process =
      remote().source(device()).mapped ? nullptr : link_.session().neighbour();
  copying_ = workshop_.copier.pull(device(), list, process, bounces ? slot_ : nullptr);
}

void Step::ask_owner_to_pull() {
  const fabric::Range& range = place().range;
  const Memory memory = memory_of(device());
  memory::Share own_share;
  const memory::Share* share = &own_share;
  try {
    if (device() != nullptr && link_.session().neighbour()->is_this_process()) {
      // It needs no mapping, and GPU runtimes refuse to map a process's own memory.
    } else if (place().block && (device() != nullptr || place().block->owns_memory())) {
      share = &place().block->share();
    } else if (device() != nullptr) {
      own_share = device()->share(range.data, range.size);
    }
  } catch (const Error& refusal) {
    throw Error(ErrorCode::fallback_refused, refusal.what());
  }
  base::Writer out = ask(Message::pull);
  peer::put_memory(out, memory);
  out.put(std::uint64_t{reinterpret_cast<std::uintptr_t>(range.data)}).put(range.size);
  peer::put_share(out, *share);
  out.flag(job().layout.bytes >= uncached_transfer_bytes);
  put_pieces(out, job().layout, slice(), true);
}

void Step::transmit() {
  if (lease_) {
    remote_address = lease_->base();
    remote_key = lease_->key();
  }
  link_.post(*this);
  on_wire_ = true;
}

void Step::on_complete() {
  on_wire_ = false;
  link_.worker().activate(link_);
}

void Step::deliver() {
  const bool device_here = device() != nullptr && slot_ == nullptr;
  const bool device_there = !lease_ && remote().descriptor.memory.kind != Memory::Kind::host;
  // Such a provider has either process copy on its GPU's default stream, and reports completion
  // when that copy has merely been queued.
  const bool queued_copy = link_.provider().host_only() && (device_here || device_there);
  if (queued_copy || (write && needs_flush_there_)) {
    base::Writer out = ask(Message::settle);
    out.put(device_there ? remote().handle : 0).flag(write);
    peer::put_memory(out, memory_of(device()));
  }
  if (device_here && queued_copy) {
    device()->finish_default_stream();
  }
  if (device_here && !write && device()->needs_rdma_flush()) {
    device()->flush_rdma_writes();
  }
  if (!write) {
    release_lease();
    if (slot_ != nullptr) {
      copy_through_slot();
    }
  }
}

void Step::conclude() {
  if (write && lease_) {
    base::Writer out = ask(Message::commit);
    out.flag(job().layout.bytes >= uncached_transfer_bytes);
    put_pieces(out, job().layout, slice(), false);
    lease_.reset();
    stage_ = Stage::conclude;  // Once more, after the answer.
    return;
  }
  // These reads need nothing of the owner, so they succeed even after it has cut this side off and
  // reused the memory. It says so first, which makes looking afterwards enough.
  const peer::Neighbour* owner = link_.session().neighbour();
  if (!write && (slice().local ? owner->has_cut_us_off()
                               : link_.provider().host_only() && link_.channel().peer_has_left())) {
    base::fail(ErrorCode::disconnected, "disconnected from ", link_.session().address(),
               ": the peer closed the connection");
  }
}

void Step::release_lease() {
  if (lease_) {
    lease_.reset();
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
  if (base::Reason obstacle = peer::get_reason(in, "at the owner, ")) {
    way_.owner_reason = std::move(obstacle);
    if (!job().allow_fallback) {
      failure_ = base::error(ErrorCode::fallback_refused,
                             "only a slower path is open: ", way_.explanation());
    }
  }
  if (type == Message::lease) {
    lease_ = link_.registrar().import(fabric::get_key(in));
  }
}

void Step::finish(Scheduler& scheduler, const Error* interruption) noexcept {
  std::exchange(copying_, {}).drain();
  if (slot_ != nullptr) {
    workshop_.slots.release(std::exchange(slot_, nullptr));
  }
  own_registration_.reset();
  lease_.reset();
  on_wire_ = awaiting_lease_ = awaiting_done_ = false;
  stage_ = Stage::over;
  scheduler.report(assignment_, way_, link_,
                   interruption != nullptr ? interruption : (failure_ ? &*failure_ : nullptr));
  assignment_ = {};
  way_ = {};
  failure_.reset();
}

}  // namespace yonder::transfer

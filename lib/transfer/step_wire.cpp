#include <utility>

#include "base/error.hpp"
#include "peer/session.hpp"
#include "transfer/piece_list.hpp"
#include "transfer/step.hpp"

// A Step whose bytes the provider carries.
namespace yonder::transfer {

using peer::Message;

void Step::choose_initiator_side() {
  const peer::Session& session = link_.session();
  way_.connection_reason = slice().carrier_reason ? slice().carrier_reason : session.terms.detour;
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
    peer::refuse_closed(remote().descriptor);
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

void Step::prepare_wire() {
  if (way_.owner != Route::direct && write) {
    ask(Message::reserve).put(remote().handle);
  } else if (way_.owner != Route::direct) {
    base::Writer out = ask(Message::fetch);
    put_pieces(out.put(peer::Reach::by_key), job().layout, slice(), false);
  } else if (write && link_.provider().host_only()) {
    // The owner copies from our memory whenever it gets to it, and closing the endpoint does not
    // take that back. So nothing is posted to an owner that is not running.
    ask_to_settle(0, Memory::host());
  }
  if (write && slot_ != nullptr) {
    copy_through_slot();
  }
}

void Step::transmit() {
  if (leased_) {
    remote_address = lease_key_.base();
    remote_key = lease_key_.key();
  }
  link_.post(*this);
  on_wire_ = true;
}

void Step::on_complete() {
  on_wire_ = false;
  link_.worker().activate(link_);
}

void Step::deliver() {
  const bool device_here = device() != nullptr && (slot_ == nullptr || slab_ != nullptr);
  const bool device_there = !leased_ && remote().descriptor.memory.kind != Memory::Kind::host;
  // Such a provider has either process copy on its GPU's default stream, and reports completion
  // when that copy has merely been queued.
  const bool queued_copy = link_.provider().host_only() && (device_here || device_there);
  if (write && (queued_copy || needs_flush_there_)) {
    ask_to_settle(device_there ? remote().handle : 0, memory_of(device()));
  }
  if (device_here && queued_copy) {
    device()->finish_default_stream();
  }
  if (write) {
    return;
  }
  if (device_here && device()->needs_rdma_flush()) {
    device()->flush_rdma_writes();
  }
  if (slot_ != nullptr) {
    copy_through_slot();
  }
}

void Step::ask_to_settle(std::uint64_t handle, Memory here) {
  base::Writer out = ask(Message::settle);
  peer::put_memory(out.put(handle), here);
}

void Step::commit() {
  leased_ = false;
  base::Writer out = ask(Message::commit);
  put_pieces(out.flag(bypasses_cache()), job().layout, slice(), false);
}

}  // namespace yonder::transfer

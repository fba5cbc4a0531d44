#include <utility>

#include "base/error.hpp"
#include "peer/session.hpp"
#include "transfer/piece_list.hpp"
#include "transfer/step.hpp"

// The stages of a Step whose bytes the provider carries.
namespace yonder::transfer {

using peer::Message;

void Step::choose_initiator_side() {
  const peer::Session& session = link_.session();
  path_.connection_reason = slice().transport_reason ? slice().transport_reason
                                                     : session.parameters.provider_fallback_reason;
  if (!path_.connection_reason && assignment_.bulk && session.parameters.lanes > 1) {
    path_.connection_reason = session.lane_failure();
  }
  fabric::Registrar& registrar = link_.registrar();
  local = slice().first().local + slice().skip;
  path_.initiator_reason = registrar.unsupported_reason(memory_of(device()).kind);
  if (!slice().is_contiguous_here()) {
    path_.initiator = Route::packed;
    if (base::Reason fallback_reason =
            staging_.copier.fallback_reason(device(), slice().segments.size())) {
      path_.initiator_reason = std::move(fallback_reason);
    }
    needs_slot_ = true;
    return;
  }
  if (!path_.initiator_reason && registrar.wants_local(device())) {
    const fabric::Mr* registered = nullptr;
    if (local_buffer().block) {
      auto outcome = local_buffer().block->mr_cache.with(registrar);
      registered = outcome.region;
      path_.initiator_reason = std::move(outcome.reason);
    } else {
      try {
        own_mr_ = registrar.add({local, size, device()}, {.destination = !write, .source = write});
        registered = own_mr_.get();
      } catch (const Error& refusal) {
        path_.initiator_reason = base::reason(refusal.what());
      }
    }
    local_descriptor = registered != nullptr ? registered->descriptor() : nullptr;
  }
  needs_slot_ = path_.initiator_reason != nullptr;
  path_.initiator = needs_slot_ ? Route::staged : Route::direct;
}

void Step::choose_owner_side() {
  const peer::ImportedRegion* imported = link_.imports().find(remote().handle);
  if (imported == nullptr) {
    peer::refuse_closed(remote().descriptor);
  }
  path_.owner_reason = imported->staged_because;
  if (!slice().is_contiguous_there()) {
    path_.owner = Route::packed;
  } else if (!imported->key) {
    path_.owner = Route::staged;
  } else {
    path_.owner = Route::direct;
    remote_address = imported->key->base() + slice().first().offset + slice().skip;
    remote_key = imported->key->key();
    needs_flush_there_ = imported->needs_flush;
  }
}

void Step::prepare_wire() {
  if (path_.owner != Route::direct && write) {
    ask(Message::reserve).put(remote().handle);
  } else if (path_.owner != Route::direct) {
    base::Writer out = ask(Message::fetch);
    put_pieces(out.put(peer::SlotAccess::by_key), job().layout, slice(), false);
  } else if (write && link_.provider().host_only()) {
    // On shm the owner copies from our memory whenever it next runs, even after our endpoint has
    // closed. This round trip makes sure that no write is posted to a frozen owner.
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
  // shm has one of the two processes copy on its GPU's default stream, and reports completion as
  // soon as that copy is queued.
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

#include "path/direct.hpp"

#include "base/error.hpp"
#include "base/region_checks.hpp"
#include "memory/lookup.hpp"

namespace yonder::path {
namespace {

const control::ImportedRegion& imported_on(const Link& link, const control::Remote& remote) {
  const control::ImportedRegion* imported = link.imports.find(remote.handle);
  if (imported == nullptr) {
    base::refuse_closed(remote.descriptor());
  }
  return *imported;
}

void register_for_step(Step& step) {
  step.tried_own_mr = true;
  step.offload(&step.link, [&step, &registrar = *step.link.registrar] {
    try {
      step.own_mr = registrar.add({step.local, step.size, step.device()},
                                  {.destination = !step.write, .source = step.write});
    } catch (const Error& refusal) {
      step.own_mr_refusal = base::reason(refusal.what());
    }
  });
}

}  // namespace

bool needs_staging(const Candidate& candidate) {
  return !imported_on(candidate.link, candidate.remote).key ||
         candidate.link.registrar->unsupported_reason(memory::memory_of(candidate.device()).kind);
}

void report_connection(Step& step) {
  base::Reason& reason = step.report.connection_reason;
  reason = reason ? reason : step.link.terms.provider_fallback_reason;
  if (!reason && step.transfer->layout.bytes > usual_slice_bytes) {
    reason = step.link.session.lane_failure();
  }
}

bool use_own_memory(Step& step) {
  fabric::Registrar& registrar = *step.link.registrar;
  step.local = plan::first_piece(step.transfer->layout, step.slice).local;
  step.report.initiator_reason =
      registrar.unsupported_reason(memory::memory_of(step.device()).kind);
  if (step.report.initiator_reason || !registrar.wants_local(step.device())) {
    return true;
  }
  const fabric::Mr* registered = step.own_mr.get();
  if (RegisteredBlock* block = step.buffer().block.get()) {
    std::optional<fabric::MrCache::Outcome> outcome = block->mr_cache.find(registrar);
    if (!outcome) {
      step.offload(&step.link, [block, &registrar] { block->prepare(registrar); });
      return false;
    }
    registered = outcome->region;
    step.report.initiator_reason = std::move(outcome->reason);
  } else if (!step.tried_own_mr) {
    register_for_step(step);
    return false;
  } else {
    step.report.initiator_reason = step.own_mr_refusal;
  }
  step.local_descriptor = registered != nullptr ? registered->descriptor() : nullptr;
  return true;
}

bool use_region(Step& step) {
  const control::ImportedRegion& imported = imported_on(step.link, step.remote());
  step.report.owner_reason = imported.staged_because;
  if (imported.key) {
    step.remote_address =
        imported.key->base() + plan::first_piece(step.transfer->layout, step.slice).offset;
    step.remote_key = imported.key->key();
    step.needs_flush_there = imported.needs_flush;
  }
  return imported.key.has_value();
}

// On shm the owner copies from our memory whenever it next runs, even after our endpoint has
// closed. This round trip makes sure that no write is posted to a frozen owner.
void announce_operation(Step& step) {
  if (step.write && step.link.provider.host_only()) {
    step.ask(wire::Settle{step.id, 0, Memory::host()});
  }
}

void make_visible(Step& step) {
  memory::Device* device = step.device();
  const bool device_here = device != nullptr && (step.slot == nullptr || step.uses_slab());
  const bool device_there =
      !step.leased && step.remote().descriptor().memory.kind != Memory::Kind::host;
  // shm has one of the two processes copy on its GPU's default stream, and reports completion as
  // soon as that copy is queued.
  const bool queued_copy = step.link.provider.host_only() && (device_here || device_there);
  if (step.write && (queued_copy || (device_there && step.needs_flush_there))) {
    step.ask(
        wire::Settle{step.id, device_there ? step.remote().handle : 0, memory::memory_of(device)});
  }
  if (device_here && queued_copy) {
    step.offload(device, [device] { device->finish_default_stream(); });
  }
  if (device_here && !step.write && device->needs_rdma_flush()) {
    device->flush_rdma_writes();
  }
}

// Such a read needs no help from the owner, so it succeeds even after the owner has disconnected us
// and reused the memory. The owner signals the disconnection before it reuses anything, so checking
// after the copy is enough.
void require_owner_kept_memory(const Step& step, bool by_provider) {
  const Link& link = step.link;
  if (!step.write && (by_provider ? link.provider.host_only() && link.channel.peer_has_left()
                                  : link.terms.local()->has_cut_us_off())) {
    base::fail(ErrorCode::disconnected, "disconnected from ", link.session.address(),
               ": the peer closed the connection");
  }
}

void DirectPath::prepare(const control::Terms& terms, fabric::Registrar& registrar,
                         TransferState& transfer) const {
  for (const LocalBuffer& buffer : transfer.buffers) {
    if (buffer.block && terms.local() == nullptr) {
      buffer.block->prepare(registrar);
    }
  }
}

bool DirectPath::applies(const Candidate& candidate, base::Reason& /*why_not*/) const {
  return !needs_staging(candidate);
}

// The step must fit a slot, in case its memory turns out not to register.
plan::Limits DirectPath::limits(const Candidate& candidate) const {
  return {std::min({candidate.link.terms.slot_size, candidate.most_bytes, usual_slice_bytes})};
}

Progress DirectPath::advance(Step& step) const {
  enum Stage { address, transmit, deliver };
  switch (step.stage) {
    case address:
      if (!use_own_memory(step)) {
        return Progress::wait;
      }
      if (step.report.initiator_reason || !use_region(step)) {
        return Progress::declined;
      }
      report_connection(step);
      step.check_fallback();
      announce_operation(step);
      return Progress::next;
    case transmit:
      step.post();
      return Progress::next;
    case deliver:
      make_visible(step);
      return Progress::next;
    default:
      require_owner_kept_memory(step, true);
      return Progress::over;
  }
}

bool DirectPath::serves(wire::Type request) const { return request == wire::Type::settle; }

Progress DirectPath::serve(Request& request) const {
  base::Reader in(request.body);
  const auto settle = wire::decode<wire::Settle>(in);
  memory::Device* device =
      settle.handle == 0 ? nullptr
                         : request.link.grants.require(settle.handle, Access::write).range().device;
  if (request.stage == 0 && request.link.provider.host_only() &&
      (device != nullptr || settle.source != Memory::host())) {
    // The provider may have copied here even if only the initiator's memory is on a GPU.
    request.offload(device, [device, source = settle.source] {
      (device != nullptr ? *device : memory::device(source)).finish_default_stream();
    });
    return Progress::next;
  }
  if (device != nullptr && device->needs_rdma_flush()) {
    if (!request.enter_device(device)) {
      return Progress::wait;
    }
    device->flush_rdma_writes();
  }
  request.send_done();
  return Progress::over;
}

}  // namespace yonder::path

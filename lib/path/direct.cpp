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

/// A step lists at most this many pieces, which is 1 MiB in pages of 4 KiB.
constexpr std::uint64_t max_direct_pieces = 256;
constexpr std::uint64_t tiny_buffer_bytes = 4096;

/// Sets the descriptor, or the initiator's reason. Returns false if the buffer has yet to be
/// registered.
bool find_descriptor(Step& step, const LocalBuffer& buffer, void*& descriptor) {
  const fabric::Registrar& registrar = *step.link.registrar;
  if (!registrar.wants_local(buffer.range.device)) {
    return true;
  }
  std::optional<fabric::MrCache::Outcome> outcome = buffer.find(registrar);
  if (outcome && outcome->region != nullptr) {
    descriptor = outcome->region->descriptor();
  } else if (outcome) {
    step.report.initiator_reason = std::move(outcome->reason);
  }
  return outcome.has_value();
}

void register_buffers(Step& step) {
  step.offload(&step.link, [&step, &registrar = *step.link.registrar] {
    plan::for_each_run(step.transfer->layout, step.slice, [&](const plan::Pieces& pieces) {
      step.transfer->buffers[pieces.run().buffer].prepare(registrar);
    });
  });
}

/// A read flushes only the writes to its own kind of memory, so it has to go to the region's GPU.
void aim_flush(Step& step, const control::Remote& remote, const control::ImportedRegion& imported) {
  if (imported.flush_byte) {
    step.flush_at = {imported.flush_byte->base(), imported.flush_byte->key()};
  } else if (remote.descriptor().memory.kind != Memory::Kind::host &&
             allows(remote.descriptor().access, Access::read)) {
    flush_at_last_byte(step);
  }
}

/// Lists an operation for each piece. Returns false while buffers are being registered.
bool list_operations(Step& step) {
  const TransferState& transfer = *step.transfer;
  step.operations.resize(step.slice.pieces);
  fabric::RmaPiece* operation = step.operations.data();
  // These follow the runs, and end as the last piece's.
  const control::Remote* remote = &step.remote();
  const control::ImportedRegion* imported = &imported_on(step.link, *remote);
  bool is_registered = true;
  plan::for_each_run(transfer.layout, step.slice, [&](const plan::Pieces& pieces) {
    void* descriptor = nullptr;
    is_registered &= find_descriptor(step, transfer.buffers[pieces.run().buffer], descriptor);
    if (const control::Remote* next = transfer.remotes[pieces.run().remote].get(); next != remote) {
      remote = next;
      imported = &imported_on(step.link, *remote);
    }
    if (!imported->key) {
      step.report.owner_reason = imported->staged_because;
      operation = nullptr;
    } else if (operation != nullptr) {
      pieces.for_each(
          [&, base = imported->key->base(), key = imported->key->key()](const auto& piece) {
            *operation++ = {piece.local, descriptor, {base + piece.offset, key}, piece.size};
          });
    }
  });
  if (!is_registered) {
    register_buffers(step);
  } else if (operation == nullptr || step.report.initiator_reason) {
    step.operations.clear();
  } else {
    step.needs_flush_there = imported->needs_flush;
    aim_flush(step, *remote, *imported);
  }
  return is_registered;
}

/// Whether the step would leave work that one step can do for all of its transfer on this lane.
bool has_work_to_merge(const Step& step) {
  if (step.size == step.transfer->layout.bytes || step.link.provider.host_only()) {
    return false;
  }
  return step.write ? !step.link.confirms_delivery || step.needs_flush_there
                    : step.device() != nullptr && step.device()->needs_rdma_flush();
}

}  // namespace

bool owner_stages(const Candidate& candidate) {
  return !imported_on(candidate.link, candidate.remote).key;
}

bool needs_staging(const Candidate& candidate) {
  return owner_stages(candidate) ||
         candidate.link.registrar->unsupported_reason(memory::memory_of(candidate.device()).kind);
}

void report_connection(Step& step) {
  base::Reason& reason = step.report.connection_reason;
  reason = reason ? reason : step.link.terms.provider_fallback_reason;
  if (const control::LaneMap& lanes = step.link.session.lanes();
      !reason && (step.transfer->layout.bytes > usual_slice_bytes || lanes.has_several_nics())) {
    reason = lanes.why_down(step.transfer->lanes);
  }
}

bool use_own_memory(Step& step) {
  fabric::RmaPiece& operation = step.operations.front();
  operation.local = plan::first_piece(step.transfer->layout, step.slice).local;
  step.report.initiator_reason =
      step.link.registrar->unsupported_reason(memory::memory_of(step.device()).kind);
  if (step.report.initiator_reason || find_descriptor(step, step.buffer(), operation.descriptor)) {
    return true;
  }
  register_buffers(step);
  return false;
}

bool use_region(Step& step) {
  const control::ImportedRegion& imported = imported_on(step.link, step.remote());
  step.report.owner_reason = imported.staged_because;
  if (imported.key) {
    step.operations.front().remote = {
        imported.key->base() + plan::first_piece(step.transfer->layout, step.slice).offset,
        imported.key->key()};
    step.needs_flush_there = imported.needs_flush;
    aim_flush(step, step.remote(), imported);
  }
  return imported.key.has_value();
}

void flush_at_last_byte(Step& step) {
  const fabric::RmaPiece& last = step.operations.back();
  step.flush_at = {last.remote.address + last.size - 1, last.remote.key};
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
  const bool device_here = device != nullptr && (step.slot == nullptr || step.uses_gpu_slot());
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
    step.offload(device, [device] { memory::finish_default_streams(device->memory().kind); });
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

void DirectPath::prepare(const control::Terms& terms, fabric::Registrar* registrar,
                         TransferState& transfer) const {
  if (registrar == nullptr || terms.local() != nullptr) {
    return;
  }
  for (const LocalBuffer& buffer : transfer.buffers) {
    // Such a buffer's pieces will probably be packed. If not, their step registers it.
    const bool is_tiny = transfer.buffers.size() > 1 && buffer.range.device == nullptr &&
                         buffer.range.size < tiny_buffer_bytes;
    if (!is_tiny && registrar->wants_local(buffer.range.device)) {
      buffer.prepare(*registrar);
    }
  }
}

bool DirectPath::applies(const Candidate& candidate, base::Reason& /*why_not*/) const {
  return !needs_staging(candidate);
}

// The step must fit a slot, in case its memory turns out not to register.
plan::Limits DirectPath::limits(const Candidate& candidate) const {
  const std::uint64_t slot_size = candidate.link.terms.slot_size;
  const std::uint64_t bytes = std::min({slot_size, candidate.most_bytes, usual_slice_bytes});
  return {bytes, bytes, std::min<std::uint64_t>(max_direct_pieces, Slot::max_pieces(slot_size)),
          bytes, candidate.link.pack_below};
}

Progress DirectPath::advance(Step& step) const {
  enum Stage { address, transmit, merge, flush, deliver };
  switch (step.stage) {
    case address:
      if (!list_operations(step)) {
        return Progress::wait;
      }
      if (step.operations.empty()) {
        return Progress::declined;
      }
      report_connection(step);
      step.check_fallback();
      announce_operation(step);
      return Progress::next;
    case transmit:
      step.post(has_work_to_merge(step));
      return Progress::next;
    case merge:
      return has_work_to_merge(step) ? Progress::merge : Progress::next;
    case flush:
      if (step.owes_flush) {
        step.post_flush();
      }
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
      memory::finish_default_streams(device != nullptr ? device->memory().kind : source.kind);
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

#include "path/staged.hpp"

#include "path/direct.hpp"
#include "path/piece_list.hpp"

namespace yonder::path {
namespace {

using wire::SlotAccess;

constexpr std::uint64_t least_staged_bytes = std::uint64_t{512} << 10;
constexpr std::uint64_t least_packed_bytes = std::uint64_t{256} << 10;

bool use_own_slot(Step& step) {
  fabric::Registrar& registrar = *step.link.registrar;
  if (!step.acquire_slot({.device = step.device(), .registrar = &registrar, .on_gpu = true})) {
    return false;
  }
  step.operations.front().local = step.payload->data();
  step.operations.front().descriptor =
      registrar.wants_local(step.payload->range().device)
          ? step.payload->registration(Side::initiator, registrar)->descriptor()
          : nullptr;
  if (step.uses_gpu_slot()) {
    step.report.initiator = std::min(step.report.initiator, Route::bounced);
  }
  return true;
}

bool acquire_lease(Request& request, memory::Device* device, SlotAccess access) {
  const bool by_key = access == SlotAccess::by_key;
  return request.acquire_slot({.device = device,
                               .registrar = by_key ? request.link.registrar.get() : nullptr,
                               .shared = !by_key,
                               .on_gpu = access != SlotAccess::host_mapping});
}

Progress send_lease(Request& request, SlotAccess access) {
  const wire::Lease lease{request.id, std::exchange(request.fallback_reason, nullptr)};
  StagingMemory& payload = *request.payload;
  request.begin_lease();
  if (access == SlotAccess::by_key) {
    const fabric::Mr* registered = payload.registration(Side::owner, *request.link.registrar);
    request.link.channel.send(lease, wire::SlotKey{request.uses_gpu_slot(), registered->key()});
  } else {
    request.link.channel.send(lease,
                              wire::SlotShare{payload.share().handle, payload.share().offset});
  }
  return Progress::over;
}

Progress serve_reserve(Request& request, base::Reader& in) {
  const control::ExposedRegion& region =
      request.link.grants.require(wire::decode<wire::Reserve>(in).handle, Access::write);
  return acquire_lease(request, region.range().device, SlotAccess::by_key)
             ? send_lease(request, SlotAccess::by_key)
             : Progress::wait;
}

Progress serve_fetch(Request& request, base::Reader& in) {
  const SlotAccess access = wire::decode<wire::Fetch>(in).access;
  if (request.stage > 0) {
    return send_lease(request, access);
  }
  in.require(access == SlotAccess::by_key || request.link.terms.local() != nullptr,
             "the peer is not on the local path");
  const PieceSummary summary = summarize_pieces(in, request.link.grants, Access::read);
  in.require(
      access <= (summary.device != nullptr ? SlotAccess::device_mapping : SlotAccess::host_mapping),
      "it asks for a kind of slot that the region cannot have");
  if (!request.enter_to_copy(summary.device, summary.count) ||
      !acquire_lease(request, summary.device, access)) {
    return Progress::wait;
  }
  copy_pieces(request, in, summary, Access::read, request.slot->size());
  return Progress::next;
}

Progress serve_commit(Request& request, base::Reader& in) {
  if (request.stage > 0) {
    request.send_done();
    return Progress::over;
  }
  const bool bypass_cache = wire::decode<wire::Commit>(in).bypass_cache;
  const PieceSummary summary = summarize_pieces(in, request.link.grants, Access::write);
  in.require(!request.uses_gpu_slot() || summary.device == request.payload->range().device,
             "the slot is for other memory");
  if (!request.enter_to_copy(summary.device, summary.count) ||
      (!request.uses_gpu_slot() && !request.acquire_slot({.device = summary.device}))) {
    return Progress::wait;
  }
  if (renew_stale_lease(request)) {
    return Progress::over;
  }
  if (request.uses_gpu_slot()) {
    summary.device->flush_rdma_writes();
  }
  copy_pieces(request, in, summary, Access::write, request.slot->size(), bypass_cache);
  return Progress::next;
}

}  // namespace

bool choose_sides(Step& step) {
  StepReport& report = step.report;
  const plan::Layout& layout = step.transfer->layout;
  step.operations.assign(1, {.remote = {}, .size = step.size});
  if (plan::is_contiguous_here(layout, step.slice)) {
    if (!use_own_memory(step)) {
      return false;
    }
    report.initiator = report.initiator_reason ? Route::staged : Route::direct;
  } else {
    // The direct path may have left a reason, for a buffer that the provider refused.
    if (!report.initiator_reason) {
      report.initiator_reason =
          step.link.registrar->unsupported_reason(memory::memory_of(step.device()).kind);
    }
    report.initiator = Route::packed;
  }
  if (report.initiator != Route::direct) {
    if (!step.can_copy(step.device(), step.slice.pieces)) {
      return false;
    }
    if (base::Reason one_by_one = step.copier().fallback_reason(step.device(), step.slice.pieces)) {
      report.initiator_reason = std::move(one_by_one);
    }
  }
  const bool has_key = use_region(step);
  report.owner = !plan::is_contiguous_there(layout, step.slice) ? Route::packed
                 : has_key                                      ? Route::direct
                                                                : Route::staged;
  report_connection(step);
  step.check_fallback();
  return true;
}

void copy_pieces(Request& request, base::Reader& in, const PieceSummary& summary, Access access,
                 std::uint64_t room, bool bypass_cache) {
  CopyList list = request.copier().list_in(request.slot->list());
  get_pieces(in, request.link.grants, access, {request.payload->data(), room, {}}, list);
  list.bypass_cache = bypass_cache;
  list.has_host_end = !request.uses_gpu_slot();
  request.copied_bytes = list.bytes();
  request.fallback_reason = request.copier().fallback_reason(summary.device, summary.count);
  request.copying = request.copier().run(summary.device, list);
}

bool renew_stale_lease(Request& request) {
  if (!request.link.terms.has(wire::permits) ||
      request.link.session.writer().contested_at.load() <=
          request.leased_at + control::lease_time(request.renewals)) {
    return false;
  }
  ++request.renewals;
  request.begin_lease();
  request.link.channel.send(wire::Lease{request.id, nullptr});
  return true;
}

bool StagedPath::applies(const Candidate& /*candidate*/, base::Reason& /*why_not*/) const {
  return true;
}

// A staged step costs control messages, and GPU copies cost more still, so such steps are large.
// Near the end of a transfer they shrink, so that their stages still overlap and the lanes finish
// together. The pieces pass through a slot anyway, so they are packed whatever their size.
plan::Limits StagedPath::limits(const Candidate& candidate) const {
  const control::Terms& terms = candidate.link.terms;
  const bool on_cpu = candidate.device() == nullptr && !candidate.is_remote_on_gpu();
  const std::uint64_t room = std::min(terms.slot_size, candidate.most_bytes);
  const std::uint64_t share = candidate.bytes_left / terms.lanes / 2;
  const std::uint64_t alone =
      std::min(room, on_cpu ? usual_slice_bytes : std::max(share, least_staged_bytes));
  const std::uint64_t together =
      std::min(room, on_cpu ? std::clamp(share / 2, least_packed_bytes, usual_slice_bytes)
                            : std::max(share, usual_slice_bytes));
  return {.bytes_alone = alone,
          .bytes_together = together,
          .entries = Slot::max_pieces(terms.slot_size),
          .alone_from = together,
          .keeps_strides = terms.has(wire::strides)};
}

Progress StagedPath::advance(Step& step) const {
  enum Stage { pick_sides, fill, transmit, deliver, copy_out };
  switch (step.stage) {
    case pick_sides:
      return choose_sides(step) ? Progress::next : Progress::wait;
    case fill:
      if (step.report.initiator != Route::direct && !use_own_slot(step)) {
        return Progress::wait;
      }
      if (step.report.owner == Route::direct) {
        announce_operation(step);
      } else if (step.write) {
        step.ask(wire::Reserve{step.id, step.remote().handle});
      } else {
        step.fetch(SlotAccess::by_key);
      }
      if (step.write && step.slot != nullptr) {
        step.copy_through_slot();
      }
      return Progress::next;
    case transmit:
      if (step.leased) {
        step.operations.front().remote = {step.lease_key.base(), step.lease_key.key()};
        step.flush_at.reset();
        if (step.lease_is_on_gpu) {
          flush_at_last_byte(step);
        }
      }
      step.post();
      return Progress::next;
    case deliver:
      make_visible(step);
      return Progress::next;
    case copy_out:
      if (step.write && step.leased) {
        // The stage runs again after the answer, which may renew the lease.
        step.commit();
        return Progress::wait;
      }
      if (!step.write && step.slot != nullptr) {
        step.copy_through_slot();
      }
      return Progress::next;
    default:
      // The release is sent this late so that it shares a packet with the next step's request.
      step.release_lease();
      require_owner_kept_memory(step, true);
      return Progress::over;
  }
}

bool StagedPath::serves(wire::Type request) const {
  return request == wire::Type::fetch || request == wire::Type::reserve ||
         request == wire::Type::commit;
}

Progress StagedPath::serve(Request& request) const {
  base::Reader in(request.body);
  return request.type == wire::Type::fetch     ? serve_fetch(request, in)
         : request.type == wire::Type::reserve ? serve_reserve(request, in)
                                               : serve_commit(request, in);
}

bool PackedPath::applies(const Candidate& candidate, base::Reason& /*why_not*/) const {
  return candidate.piece_bytes < candidate.link.pack_below &&
         candidate.piece_bytes < candidate.bytes_left && !needs_staging(candidate);
}

plan::Limits PackedPath::limits(const Candidate& candidate) const {
  plan::Limits limits = StagedPath::limits(candidate);
  limits.alone_from = std::min(limits.alone_from, candidate.link.pack_below);
  return limits;
}

}  // namespace yonder::path

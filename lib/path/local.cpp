#include "path/local.hpp"

#include <cstring>

#include "base/error.hpp"
#include "path/direct.hpp"
#include "path/piece_list.hpp"

namespace yonder::path {
namespace {

/// A GPU copies this much within its memory in about the time that usual_slice_bytes take
/// elsewhere.
constexpr std::uint64_t device_slice_bytes = base::most_window_bytes;
constexpr std::uint64_t first_list_pieces = 16384;
constexpr std::uint64_t least_unmapped_piece = 2048;
/// A system call copies fewer pieces than this sooner than the peer could answer.
constexpr std::uint64_t many_pieces = 64;
constexpr Duration ipc_retry_interval = std::chrono::seconds(30);
/// Copying this much takes about as long as queueing it would.
constexpr std::uint64_t immediate_bytes = std::uint64_t{32} << 10;

/// Mapping a source on another kind of GPU would start a runtime in a process that may have no use
/// for one.
bool can_reach(bool write, const control::Remote& remote, const LocalBuffer& buffer) {
  const Memory::Kind here = memory::memory_of(buffer.range.device).kind;
  const Memory::Kind there = remote.descriptor().memory.kind;
  return here == there || (write ? here : there) == Memory::Kind::host;
}

/// Whether the owner maps this source of a write. It reads other memory by its address.
bool is_shared(const LocalBuffer& buffer) {
  return buffer.range.device != nullptr || (buffer.block && buffer.block->owns_memory());
}

/// Returns why the one process cannot copy from the other's memory, or null.
base::Reason no_access_reason(const control::Terms& terms, bool write,
                              const control::Remote& remote, const LocalBuffer& buffer) {
  static const base::Reason& second_reader =
      *new base::Reason(base::reason("the local path has this region mapped for another GPU"));
  if (write) {
    const bool is_mapped = buffer.range.device != nullptr ||
                           (is_shared(buffer) && terms.local()->shares_pid_namespace());
    return is_mapped ? nullptr : terms.no_peer_read_reason;
  }
  const control::Remote::Source& source = *remote.source();
  const bool foreign = source.reader != nullptr && source.reader != buffer.range.device;
  return foreign && !source.fallback_reason ? second_reader : source.fallback_reason;
}

/// Whether a system call would copy many tiny pieces, each of which costs it as much as a page.
bool is_too_fine(const Candidate& candidate) {
  const plan::Run& run = candidate.run;
  if (!run.is_strided || run.largest >= least_unmapped_piece || run.count < many_pieces) {
    return false;
  }
  return candidate.transfer.write ? !is_shared(candidate.buffer)
                                  : !candidate.remote.source()->mapped;
}

/// Gets ready to run a step's copy in this process.
bool prepare_copy(Step& step, const std::optional<SlotNeeds>& needs) {
  if (!step.can_copy(step.device(), step.slice.pieces)) {
    return false;
  }
  step.report.initiator_reason = step.copier().fallback_reason(step.device(), step.slice.pieces);
  step.check_fallback();
  return !needs || step.acquire_slot(*needs);
}

void ask_to_pull(Step& step, const fabric::Range& source, const memory::Share& share) {
  const bool from_slot = step.slot != nullptr;
  step.ask_with_pieces(wire::Pull{step.id,
                                  memory::memory_of(source.device),
                                  reinterpret_cast<std::uintptr_t>(source.data),
                                  source.size,
                                  {share.handle, share.offset},
                                  from_slot,
                                  step.transfer->bypasses_cache()},
                       !from_slot);
}

void offer_own_memory(Step& step) {
  const fabric::Range& range = step.buffer().range;
  RegisteredBlock* const block = step.buffer().block.get();
  memory::Share own_share;
  const memory::Share* share = &own_share;
  try {
    if (range.device == nullptr) {
      share = block != nullptr && block->owns_memory() ? &block->share() : share;
    } else if (step.link.terms.local()->is_this_process()) {
      // The owner can use our addresses, and GPU runtimes refuse to map a process's own memory.
    } else if (block != nullptr) {
      share = &block->share();
    } else {
      own_share = range.device->share(range.data, range.size);
    }
  } catch (const Error& refusal) {
    throw Error(ErrorCode::fallback_refused, refusal.what());
  }
  ask_to_pull(step, range, *share);
}

bool read_region(Step& step) {
  memory::Device* device = step.device();
  const bool bounces =
      device != nullptr && step.remote().descriptor().memory.kind == Memory::Kind::host;
  const bool needs_slot = bounces || (device != nullptr && step.slice.pieces > 1);
  if (!prepare_copy(step, needs_slot ? std::optional(SlotNeeds{device}) : std::nullopt)) {
    return false;
  }
  const std::span<memory::Copy> room = !needs_slot ? step.copier().scratch()
                                       : bounces   ? step.slot->list()
                                                   : step.slot->long_list();
  const CopyList list = step.list_with_regions(room);
  const control::LocalPeer* process =
      step.remote().source()->mapped ? nullptr : step.link.terms.local();
  step.copying = step.copier().pull(device, list, process, bounces ? step.slot : nullptr);
  return true;
}

// An owner that closes the region does not wait for such a read, so it is checked after the copy.
bool load_at_once(const control::LocalPeer& owner, control::Remote& remote,
                  const plan::Segment& piece) {
  if (remote.source() == nullptr) {
    remote.find_source(nullptr);
  }
  const control::Remote::Source& source = *remote.source();
  if (source.mapped) {
    const base::Gate::Pass pass(&remote.source_gate);
    if (!pass || remote.revoked || remote.session().closed()) {
      return false;
    }
    std::memcpy(piece.local, source.origin + piece.offset, piece.size);
  } else if (source.fallback_reason ||
             !owner.load(piece.local, remote.address() + piece.offset, piece.size)) {
    return false;
  }
  return !owner.has_cut_us_off() && !remote.revoked;
}

// A lane lets go of a revoked region only while no store is under way.
bool store_at_once(const control::Terms& terms, control::Remote& remote,
                   const plan::Segment& piece) {
  const control::LocalPeer& owner = *terms.local();
  if (!terms.has(wire::local_stores) || !owner.begin_store()) {
    return false;
  }
  const bool is_stored =
      !remote.revoked && !remote.session().closed() &&
      owner.store(*terms.control_page, {piece.local, piece.size}, remote.address() + piece.offset);
  owner.end_store();
  return is_stored;
}

}  // namespace

bool LocalPath::move_at_once(const control::Terms& terms, const TransferState& transfer,
                             PathRecord& record) const {
  if (terms.local() == nullptr || transfer.layout.bytes > immediate_bytes ||
      transfer.layout.segments.size() != 1 || !transfer.layout.patterns.empty() ||
      transfer.remotes.size() != 1 || transfer.buffers.size() != 1 ||
      transfer.buffers.front().range.device != nullptr ||
      transfer.remotes.front()->descriptor().memory.kind != Memory::Kind::host) {
    return false;
  }
  control::Remote& remote = *transfer.remotes.front();
  const plan::Segment& piece = transfer.layout.segments.front();
  if (!(transfer.write ? store_at_once(terms, remote, piece)
                       : load_at_once(*terms.local(), remote, piece))) {
    return false;
  }
  record.add({Route::local, Route::local, {}, {}, {}}, piece.size, 0);
  return true;
}

void LocalPath::prepare(const control::Terms& terms, fabric::Registrar* /*registrar*/,
                        TransferState& transfer) const {
  if (terms.local() == nullptr) {
    return;
  }
  for (const plan::Run& run : transfer.layout.runs) {
    control::Remote& remote = *transfer.remotes[run.remote];
    const LocalBuffer& buffer = transfer.buffers[run.buffer];
    if (!can_reach(transfer.write, remote, buffer)) {
      continue;
    }
    if (!transfer.write && remote.source() == nullptr) {
      remote.find_source(buffer.range.device);
    }
    // One stream keeps a GPU busy, so copies within GPU memory stay on one lane.
    transfer.first_lane_only |= buffer.range.device != nullptr &&
                                remote.descriptor().memory.kind != Memory::Kind::host &&
                                !no_access_reason(terms, transfer.write, remote, buffer);
  }
}

bool LocalPath::applies(const Candidate& candidate, base::Reason& why_not) const {
  const control::Terms& terms = candidate.link.terms;
  const bool write = candidate.transfer.write;
  if (terms.local() == nullptr) {
    why_not = terms.no_local_reason;
    return false;
  }
  if (!can_reach(write, candidate.remote, candidate.buffer)) {
    return false;
  }
  why_not = write && candidate.device() != nullptr && candidate.link.lacks_ipc()
                ? candidate.link.no_ipc_reason
                : no_access_reason(terms, write, candidate.remote, candidate.buffer);
  return !why_not && !is_too_fine(candidate);
}

// The copy lists start short and double, so that the GPU works while the next list is built.
plan::Limits LocalPath::long_list_limits(const Candidate& candidate) {
  const std::uint64_t room = candidate.link.terms.slot_size / sizeof(memory::Copy);
  return {.bytes_alone = device_slice_bytes,
          .bytes_together = device_slice_bytes,
          .entries = std::min(room, std::max(candidate.pieces_cut, first_list_pieces)),
          .alone_from = device_slice_bytes,
          .keeps_strides = true};
}

plan::Limits LocalPath::limits(const Candidate& candidate) const {
  const bool write = candidate.transfer.write;
  plan::Limits limits = slot_limits(candidate, usual_slice_bytes);
  if (candidate.device() != nullptr && candidate.is_remote_on_gpu()) {
    const std::uint64_t message_entries = limits.entries;
    limits = long_list_limits(candidate);
    limits.entries = write ? message_entries : limits.entries;
  } else if (candidate.device() == nullptr && !candidate.is_remote_on_gpu()) {
    limits = {usual_slice_bytes, usual_slice_bytes, Copier::scratch_pieces, usual_slice_bytes};
  }
  // A read's list stays in this process.
  limits.keeps_strides = !write || candidate.link.terms.has(wire::strides);
  return limits;
}

// All pieces of a step must reach their source through the same mapping or system call.
bool LocalPath::may_join(const Candidate& first, const Candidate& next) const {
  return first.transfer.write ? &first.buffer == &next.buffer ||
                                    (!is_shared(first.buffer) && !is_shared(next.buffer))
                              : first.remote.source()->mapped == next.remote.source()->mapped;
}

Progress LocalPath::advance(Step& step) const {
  if (step.stage > 0) {
    require_owner_kept_memory(step, false);
    return Progress::over;
  }
  step.report.initiator = step.report.owner = Route::local;
  if (step.write) {
    offer_own_memory(step);
    return Progress::next;
  }
  return read_region(step) ? Progress::next : Progress::wait;
}

bool LocalPath::serves(wire::Type request) const { return request == wire::Type::pull; }

Progress LocalPath::serve(Request& request) const {
  if (request.stage > 0) {
    request.send_done();
    return Progress::over;
  }
  const Link& link = request.link;
  const control::LocalPeer* writer = link.terms.local();
  base::Reader in(request.body);
  in.require(writer != nullptr, "the peer is not on the local path");
  const auto pull = wire::decode<wire::Pull>(in);
  const PieceSummary summary = summarize_pieces(in, link.grants, Access::write);
  memory::Device* device = summary.device;
  const bool from_host = pull.memory.kind == Memory::Kind::host;
  in.require(from_host || pull.memory.kind == memory::memory_of(device).kind,
             "it mixes kinds of GPU");

  // Without a handle, the sources are plain addresses. The kernel checks those of host memory, and
  // those of GPU memory are allowed only when the writer is this same process.
  Counterpart source{nullptr, UINT64_MAX, 0};
  const bool is_mapped = !pull.share.handle.empty();
  if (is_mapped) {
    if (!request.map(from_host ? memory::host() : *device, pull.share, pull.size, pull.from_slot)) {
      return Progress::wait;
    }
    source = {const_cast<std::byte*>(request.mapping.get()), pull.size,  // NOLINT(*-const-cast)
              pull.from_slot ? std::nullopt : std::optional(pull.address)};
  } else if (!from_host) {
    in.require(writer->is_this_process(), "it names GPU memory without a handle");
    if (pull.memory != device->memory()) {
      base::fail(ErrorCode::fallback_refused,
                 "the local path joins two GPUs only across processes");
    }
  }
  const bool bounces = from_host && device != nullptr;
  const bool needs_slot = bounces || (device != nullptr && summary.count > 1);
  if (!request.enter_to_copy(device, summary.count) ||
      (needs_slot && !request.acquire_slot({device}))) {
    return Progress::wait;
  }
  CopyList list =
      request.copier().list_in(needs_slot ? request.slot->list() : request.copier().scratch());
  get_pieces(in, link.grants, Access::write, source, list);
  list.bypass_cache = pull.bypass_cache;
  in.require(!bounces || list.bytes() <= request.slot->size(), "its pieces overfill a slot");
  request.copy_guard = link.terms.control_page->signal_copy();
  if (writer->has_cut_us_off()) {
    base::fail(ErrorCode::disconnected, "the writer has taken its memory back");
  }
  request.copied_bytes = list.bytes();
  request.fallback_reason = request.copier().fallback_reason(device, summary.count);
  request.copying = request.copier().pull(device, list, from_host && !is_mapped ? writer : nullptr,
                                          bounces ? request.slot : nullptr);
  return Progress::next;
}

bool RelayedPath::applies(const Candidate& candidate, base::Reason& why_not) const {
  const control::LocalPeer* peer = candidate.link.terms.local();
  // A slot in host memory is reached through /proc/PID.
  if (peer != nullptr && !on_gpu_ && !peer->shares_pid_namespace()) {
    why_not = why_not ? why_not : peer->no_read_reason();
    return false;
  }
  if (on_gpu_ && candidate.link.lacks_ipc()) {
    why_not = why_not ? why_not : candidate.link.no_ipc_reason;
    return false;
  }
  return peer != nullptr && (!on_gpu_ || (candidate.device() != nullptr &&
                                          candidate.device()->memory().kind ==
                                              candidate.remote.descriptor().memory.kind));
}

plan::Limits RelayedPath::limits(const Candidate& candidate) const {
  return slot_limits(candidate, on_gpu_ ? UINT64_MAX : usual_slice_bytes);
}

// A slot is the easiest GPU memory to share, so if that is refused, all else would be too. The
// cause may pass, as a lack of memory does.
void RelayedPath::on_refused(Step& step) const {
  if (on_gpu_ && step.transfer != nullptr && step.transfer->allow_fallback) {
    step.link.no_ipc_reason = base::reason(step.failure->what());
    step.link.retry_ipc_at = step.link.now() + ipc_retry_interval;
  }
}

bool RelayedPath::prepare_step(Step& step) const {
  StepReport& report = step.report;
  report.initiator = report.owner = Route::local;
  if (report.connection_reason) {
    (step.write ? report.initiator : report.owner) = on_gpu_ ? Route::bounced : Route::staged;
  }
  memory::Device* device = step.device();
  const bool needs_slot = step.write || (device != nullptr && (!on_gpu_ || step.slice.pieces > 1));
  const SlotNeeds needs{.device = device, .shared = step.write, .on_gpu = step.write && on_gpu_};
  if (!prepare_copy(step, needs_slot ? std::optional(needs) : std::nullopt)) {
    return false;
  }
  if (step.write) {
    step.copy_through_slot();
  } else {
    step.fetch(on_gpu_ ? wire::SlotAccess::device_mapping : wire::SlotAccess::host_mapping);
  }
  return true;
}

bool RelayedPath::read_lease(Step& step) const {
  if (!step.map(on_gpu_ ? *step.device() : memory::host(),
                {step.lease_share.handle, step.lease_share.offset}, step.link.terms.slot_size,
                true)) {
    return false;
  }
  auto* const source = const_cast<std::byte*>(step.mapping.get());  // NOLINT(*-const-cast)
  const CopyList list =
      step.list_through(source, step.slot != nullptr ? step.slot->list() : step.copier().scratch());
  if (on_gpu_) {
    step.copying = step.copier().run(step.device(), list);
  } else {
    step.copying = step.copier().pull(step.device(), list, nullptr, step.slot);
    step.release_lease();
  }
  return true;
}

Progress RelayedPath::advance(Step& step) const {
  enum Stage { fill_slot, empty_slot };
  switch (step.stage) {
    case fill_slot:
      return prepare_step(step) ? Progress::next : Progress::wait;
    case empty_slot:
      if (step.write) {
        ask_to_pull(step, step.payload->range(), step.payload->share());
        return Progress::next;
      }
      return read_lease(step) ? Progress::next : Progress::wait;
    default:
      step.release_lease();
      require_owner_kept_memory(step, false);
      return Progress::over;
  }
}

}  // namespace yonder::path

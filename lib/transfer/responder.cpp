#include "transfer/responder.hpp"

#include <utility>

#include "base/error.hpp"
#include "peer/node.hpp"
#include "peer/session.hpp"
#include "transfer/piece_list.hpp"
#include "transfer/step.hpp"

namespace yonder::transfer {
namespace {

using peer::Message;
using peer::SlotAccess;

/// This exceeds the longest valid list of pieces, and bounds the memory that queued requests take.
constexpr std::size_t max_request_bytes = std::size_t{160} << 10;

}  // namespace

void Responder::on_request(Message type, base::Reader& in) {
  const auto id = in.get<std::uint32_t>();
  in.require(id < max_steps && in.rest().size() <= max_request_bytes, "the step is over a limit");
  while (requests_.size() <= id) {
    requests_.emplace_back();
  }
  PeerRequest& request = requests_[id];
  request.id = id;
  const bool leased = request.phase == PeerRequest::Phase::leased;
  if (type == Message::settle) {
    try {
      settle(in);
      link_.send(Message::done).put(id).text("");
    } catch (const Error& failure) {
      in.require(leased || request.phase == PeerRequest::Phase::idle, "the step is busy");
      refuse(request, failure);
    }
    return;
  }
  if (type == Message::release) {
    in.require(leased || request.phase == PeerRequest::Phase::idle, "the step is busy");
    reset(request);
    return;
  }
  in.require(type == Message::commit ? leased : request.phase == PeerRequest::Phase::idle,
             "the step is in another state");
  request.type = type;
  const bool overtakes = type != Message::commit && !queued_.empty();
  if (overtakes || !attempt(request, in.rest())) {
    request.body.assign(in.rest().begin(), in.rest().end());
    request.phase = PeerRequest::Phase::queued;
    queued_.push_back(&request);
  }
}

bool Responder::attempt(PeerRequest& request, base::ByteView body) {
  try {
    base::Reader in(body);
    if (request.type == Message::commit) {
      commit(request, in);
    } else if (!(request.type == Message::fetch  ? fetch(request, in)
                 : request.type == Message::pull ? pull(request, in)
                                                 : reserve(request, in))) {
      return false;
    }
  } catch (const Error& failure) {
    staging_.slots.withdraw(&link_);
    refuse(request, failure);
    return true;
  }
  if (request.copying.running()) {
    request.phase = PeerRequest::Phase::copying;
    copying_.push_back(&request);
  } else {
    answer(request);
  }
  return true;
}

bool Responder::acquire_slot(PeerRequest& request, memory::Device* device, bool for_wire) {
  if (slots_held_ < staging_.slots.fair_share()) {
    request.slot = staging_.slots.acquire(&link_, device, for_wire ? &link_.registrar() : nullptr);
    slots_held_ += request.slot != nullptr ? 1 : 0;
  }
  return request.slot != nullptr;
}

bool Responder::acquire_lease(PeerRequest& request, memory::Device* device) {
  if (!acquire_slot(request, device, request.slot_access == SlotAccess::by_key)) {
    return false;
  }
  if (request.slot_access == SlotAccess::device_mapping) {
    request.slab = &request.slot->shared_slab(*device);
  } else if (request.slot_access == SlotAccess::by_key && !link_.provider().host_only()) {
    request.slab = staging_.slots.registered_slab(*request.slot, device, link_.registrar());
  }
  return true;
}

bool Responder::reserve(PeerRequest& request, base::Reader& in) {
  const peer::ExposedRegion& region =
      link_.exports().require(in.get<std::uint64_t>(), Access::write);
  return acquire_lease(request, region.range().device);
}

bool Responder::fetch(PeerRequest& request, base::Reader& in) {
  request.slot_access = in.get<SlotAccess>();
  in.require(request.slot_access == SlotAccess::by_key || link_.session().local_peer() != nullptr,
             "the peer is not on the local path");
  const PieceSummary summary = summarize_pieces(in, link_.exports(), Access::read);
  in.require(request.slot_access <= (summary.device != nullptr ? SlotAccess::device_mapping
                                                               : SlotAccess::host_mapping),
             "it asks for a kind of slot that the region cannot have");
  if (!acquire_lease(request, summary.device)) {
    return false;
  }
  const CopyList list =
      get_pieces(in, link_.exports(), Access::read, request.payload(), request.slot->list());
  request.fallback_reason = staging_.copier.fallback_reason(summary.device, summary.count);
  request.copying = staging_.copier.run(summary.device, list);
  return true;
}

void Responder::commit(PeerRequest& request, base::Reader& in) {
  const bool bypass_cache = in.flag();
  const PieceSummary summary = summarize_pieces(in, link_.exports(), Access::write);
  Slot& slot = *request.slot;
  if (request.slab != nullptr) {
    in.require(summary.device == request.slab->range().device, "the slot is for other memory");
    summary.device->flush_rdma_writes();
  } else if (summary.device != nullptr) {
    slot.pin_for(*summary.device);
  }
  CopyList list = get_pieces(in, link_.exports(), Access::write, request.payload(), slot.list());
  list.bypass_cache = bypass_cache;
  request.fallback_reason = staging_.copier.fallback_reason(summary.device, summary.count);
  request.copying = staging_.copier.run(summary.device, list);
}

void Responder::settle(base::Reader& in) {
  const auto handle = in.get<std::uint64_t>();
  const Memory theirs = peer::get_memory(in);
  memory::Device* device =
      handle == 0 ? nullptr : link_.exports().require(handle, Access::write).range().device;
  if (link_.provider().host_only() && (device != nullptr || theirs != Memory::host())) {
    // The provider may have copied here even if only the initiator's memory is on a GPU.
    (device != nullptr ? *device : memory::device(theirs)).finish_default_stream();
  }
  if (device != nullptr && device->needs_rdma_flush()) {
    device->flush_rdma_writes();
  }
}

bool Responder::pull(PeerRequest& request, base::Reader& in) {
  const peer::LocalPeer* writer = link_.session().local_peer();
  in.require(writer != nullptr, "the peer is not on the local path");
  const Memory source_memory = peer::get_memory(in);
  const auto address = in.get<std::uint64_t>();
  const auto size = in.get<std::uint64_t>();
  const base::ByteView handle = in.blob();
  const auto offset = in.get<std::uint64_t>();
  const bool relayed = in.flag();
  const bool bypass_cache = in.flag();
  const PieceSummary summary = summarize_pieces(in, link_.exports(), Access::write);
  memory::Device* device = summary.device;
  const bool from_host = source_memory.kind == Memory::Kind::host;
  in.require(from_host || source_memory.kind == memory_of(device).kind, "it mixes kinds of GPU");

  // Without a handle, the sources are plain addresses. The kernel checks those of host memory, and
  // those of GPU memory are allowed only when the writer is this same process.
  Counterpart source{nullptr, UINT64_MAX, 0};
  if (!handle.empty()) {
    request.mapping = mappings_.get(from_host ? memory::host() : *device, handle, offset, size,
                                    link_.worker().now());
    source = {const_cast<std::byte*>(request.mapping.get()), size,  // NOLINT(*-const-cast)
              relayed ? std::nullopt : std::optional(address)};
  } else if (!from_host) {
    in.require(writer->is_this_process(), "it names GPU memory without a handle");
    if (source_memory != device->memory()) {
      base::fail(ErrorCode::fallback_refused,
                 "the local path joins two GPUs only across processes");
    }
  }
  const bool bounces = from_host && device != nullptr;
  if (device != nullptr && (bounces || summary.count > 1) &&
      !acquire_slot(request, device, false)) {
    return false;
  }
  CopyList list =
      get_pieces(in, link_.exports(), Access::write, source,
                 request.slot != nullptr ? request.slot->list() : staging_.copier.scratch());
  list.bypass_cache = bypass_cache;
  in.require(!bounces || list.bytes <= request.slot->size(), "its pieces overfill a slot");
  request.copy_guard = link_.session().parameters.control_page->signal_copy();
  if (writer->has_cut_us_off()) {
    base::fail(ErrorCode::disconnected, "the writer has taken its memory back");
  }
  request.fallback_reason = staging_.copier.fallback_reason(device, summary.count);
  request.copying =
      staging_.copier.pull(device, list, from_host && handle.empty() ? writer : nullptr,
                           bounces ? request.slot : nullptr);
  return true;
}

void Responder::answer(PeerRequest& request) {
  const bool leases = request.type == Message::fetch || request.type == Message::reserve;
  base::Writer out = link_.send(leases ? Message::lease : Message::done);
  peer::put_reason(out.put(request.id), request.fallback_reason);
  if (!leases) {
    return reset(request);
  }
  request.phase = PeerRequest::Phase::leased;
  request.leased_at = link_.worker().now();
  Slab* const slab = request.slab;
  if (request.slot_access != SlotAccess::by_key) {
    return peer::put_share(out, slab != nullptr ? slab->share() : request.slot->share());
  }
  auto& mr_cache = slab != nullptr ? slab->mr_cache() : request.slot->mr_cache();
  fabric::put_key(out.flag(slab != nullptr), mr_cache.require(link_.registrar()).key());
}

void Responder::refuse(PeerRequest& request, const Error& why) {
  reset(request);
  base::Writer out = link_.send(Message::failed);
  peer::put_error(out.put(request.id), why);
}

void Responder::reset(PeerRequest& request) noexcept {
  std::exchange(request.copying, {}).drain();
  if (request.slot != nullptr) {
    staging_.slots.release(std::exchange(request.slot, nullptr));
    --slots_held_;
  }
  request.copy_guard.reset();
  request.mapping.reset();
  request.fallback_reason.reset();
  request.slab = nullptr;
  request.slot_access = SlotAccess::by_key;
  request.phase = PeerRequest::Phase::idle;
}

peer::Activity Responder::advance() {
  peer::Activity activity;
  activity.worked = 0 < std::erase_if(copying_, [&](PeerRequest* request) {
                      try {
                        if (!request->copying.finished()) {
                          return false;
                        }
                        answer(*request);
                      } catch (const Error& failure) {
                        refuse(*request, failure);
                      }
                      return true;
                    });
  while (!queued_.empty() && attempt(*queued_.front(), queued_.front()->body)) {
    queued_.erase(queued_.begin());
    activity.worked = true;
  }
  // A slot that this peer returns is announced by a message. A slot that another link returns is
  // not, so queued requests have to poll for it.
  activity.unfinished =
      !copying_.empty() || (!queued_.empty() && slots_held_ < staging_.slots.fair_share());
  return activity;
}

base::Time Responder::on_tick(base::Time now) {
  const Duration timeout = link_.node().settings().peer_timeout;
  for (const PeerRequest& request : requests_) {
    if (request.phase == PeerRequest::Phase::leased && now - request.leased_at > timeout &&
        staging_.slots.has_waiters()) {
      base::fail(ErrorCode::limit_exceeded, "the peer has sat on a staging slot for ",
                 base::in_seconds(timeout), " while others wait for one");
    }
  }
  return mappings_.expire(now);
}

void Responder::finish_copies() noexcept {
  for (PeerRequest* request : copying_) {
    request->copying.drain();
  }
}

void Responder::stop() noexcept {
  for (PeerRequest& request : requests_) {
    reset(request);
  }
  queued_.clear();
  copying_.clear();
  staging_.slots.withdraw(&link_);
}

}  // namespace yonder::transfer

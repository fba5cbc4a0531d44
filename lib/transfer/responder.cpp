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
using peer::Reach;

/// Above the longest list of pieces, so that queued requests take bounded memory.
constexpr std::size_t max_request_bytes = std::size_t{160} << 10;

}  // namespace

void Responder::on_request(Message type, base::Reader& in) {
  const auto id = in.get<std::uint32_t>();
  in.require(id < max_steps && in.rest().size() <= max_request_bytes, "the step is over a limit");
  while (errands_.size() <= id) {
    errands_.emplace_back();
  }
  Errand& errand = errands_[id];
  errand.id = id;
  const bool leased = errand.state == Errand::State::leased;
  if (type == Message::settle) {
    try {
      settle(in);
      link_.send(Message::done).put(id).text("");
    } catch (const Error& failure) {
      in.require(leased || errand.state == Errand::State::idle, "the step is busy");
      refuse(errand, failure);
    }
    return;
  }
  if (type == Message::release) {
    in.require(leased || errand.state == Errand::State::idle, "the step is busy");
    reset(errand);
    return;
  }
  in.require(type == Message::commit ? leased : errand.state == Errand::State::idle,
             "the step is in another state");
  errand.request = type;
  const bool overtakes = type != Message::commit && !queued_.empty();
  if (overtakes || !attempt(errand, in.rest())) {
    errand.body.assign(in.rest().begin(), in.rest().end());
    errand.state = Errand::State::queued;
    queued_.push_back(&errand);
  }
}

bool Responder::attempt(Errand& errand, base::ByteView body) {
  try {
    base::Reader in(body);
    if (errand.request == Message::commit) {
      commit(errand, in);
    } else if (!(errand.request == Message::fetch  ? fetch(errand, in)
                 : errand.request == Message::pull ? pull(errand, in)
                                                   : reserve(errand, in))) {
      return false;
    }
  } catch (const Error& failure) {
    workshop_.slots.withdraw(&link_);
    refuse(errand, failure);
    return true;
  }
  if (errand.copying.running()) {
    errand.state = Errand::State::copying;
    copying_.push_back(&errand);
  } else {
    answer(errand);
  }
  return true;
}

bool Responder::acquire_slot(Errand& errand, memory::Device* device, bool for_wire) {
  if (slots_held_ < workshop_.slots.fair_share()) {
    errand.slot = workshop_.slots.acquire(&link_, device, for_wire ? &link_.registrar() : nullptr);
    slots_held_ += errand.slot != nullptr ? 1 : 0;
  }
  return errand.slot != nullptr;
}

bool Responder::acquire_lease(Errand& errand, memory::Device* device) {
  if (!acquire_slot(errand, device, errand.reach == Reach::by_key)) {
    return false;
  }
  if (errand.reach == Reach::device_mapping) {
    errand.slab = &errand.slot->shared_slab(*device);
  } else if (errand.reach == Reach::by_key && !link_.provider().host_only()) {
    errand.slab = workshop_.slots.registered_slab(*errand.slot, device, link_.registrar());
  }
  return true;
}

bool Responder::reserve(Errand& errand, base::Reader& in) {
  const peer::Exposure& region = link_.grants().require(in.get<std::uint64_t>(), Access::write);
  return acquire_lease(errand, region.range().device);
}

bool Responder::fetch(Errand& errand, base::Reader& in) {
  errand.reach = in.get<Reach>();
  in.require(errand.reach == Reach::by_key || link_.session().neighbour() != nullptr,
             "the peer is not on the local path");
  const PieceSummary summary = summarize_pieces(in, link_.grants(), Access::read);
  in.require(
      errand.reach <= (summary.device != nullptr ? Reach::device_mapping : Reach::host_mapping),
      "it asks for a kind of slot that the region cannot have");
  if (!acquire_lease(errand, summary.device)) {
    return false;
  }
  const CopyList list =
      get_pieces(in, link_.grants(), Access::read, errand.payload(), errand.slot->list());
  errand.obstacle = workshop_.copier.obstacle(summary.device, summary.count);
  errand.copying = workshop_.copier.run(summary.device, list);
  return true;
}

void Responder::commit(Errand& errand, base::Reader& in) {
  const bool bypass_cache = in.flag();
  const PieceSummary summary = summarize_pieces(in, link_.grants(), Access::write);
  Slot& slot = *errand.slot;
  if (errand.slab != nullptr) {
    in.require(summary.device == errand.slab->range().device, "the slot is for other memory");
    summary.device->flush_rdma_writes();
  } else if (summary.device != nullptr) {
    slot.pin_for(*summary.device);
  }
  CopyList list = get_pieces(in, link_.grants(), Access::write, errand.payload(), slot.list());
  list.bypass_cache = bypass_cache;
  errand.obstacle = workshop_.copier.obstacle(summary.device, summary.count);
  errand.copying = workshop_.copier.run(summary.device, list);
}

void Responder::settle(base::Reader& in) {
  const auto handle = in.get<std::uint64_t>();
  const Memory theirs = peer::get_memory(in);
  memory::Device* device =
      handle == 0 ? nullptr : link_.grants().require(handle, Access::write).range().device;
  if (link_.provider().host_only() && (device != nullptr || theirs != Memory::host())) {
    // The provider may have copied here even if only the initiator's memory is on a GPU.
    (device != nullptr ? *device : memory::device(theirs)).finish_default_stream();
  }
  if (device != nullptr && device->needs_rdma_flush()) {
    device->flush_rdma_writes();
  }
}

bool Responder::pull(Errand& errand, base::Reader& in) {
  const peer::Neighbour* writer = link_.session().neighbour();
  in.require(writer != nullptr, "the peer is not on the local path");
  const Memory source_memory = peer::get_memory(in);
  const auto address = in.get<std::uint64_t>();
  const auto size = in.get<std::uint64_t>();
  const base::ByteView handle = in.blob();
  const auto offset = in.get<std::uint64_t>();
  const bool relayed = in.flag();
  const bool bypass_cache = in.flag();
  const PieceSummary summary = summarize_pieces(in, link_.grants(), Access::write);
  memory::Device* device = summary.device;
  const bool from_host = source_memory.kind == Memory::Kind::host;
  in.require(from_host || source_memory.kind == memory_of(device).kind, "it mixes kinds of GPU");

  // Without a handle, host pieces are addresses that the kernel checks, and GPU memory is ours.
  Counterpart source{nullptr, UINT64_MAX, 0};
  if (!handle.empty()) {
    errand.mapping = mappings_.get(from_host ? memory::host() : *device, handle, offset, size,
                                   link_.worker().now());
    source = {const_cast<std::byte*>(errand.mapping.get()), size,  // NOLINT(*-const-cast)
              relayed ? std::nullopt : std::optional(address)};
  } else if (!from_host) {
    in.require(writer->is_this_process(), "it names GPU memory without a handle");
    if (source_memory != device->memory()) {
      base::fail(ErrorCode::fallback_refused,
                 "the local path joins two GPUs only across processes");
    }
  }
  const bool bounces = from_host && device != nullptr;
  if (device != nullptr && (bounces || summary.count > 1) && !acquire_slot(errand, device, false)) {
    return false;
  }
  CopyList list =
      get_pieces(in, link_.grants(), Access::write, source,
                 errand.slot != nullptr ? errand.slot->list() : workshop_.copier.scratch());
  list.bypass_cache = bypass_cache;
  in.require(!bounces || list.bytes <= errand.slot->size(), "its pieces overfill a slot");
  errand.signal = link_.session().terms.beacon->signal_copy();
  if (writer->has_cut_us_off()) {
    base::fail(ErrorCode::disconnected, "the writer has taken its memory back");
  }
  errand.obstacle = workshop_.copier.obstacle(device, summary.count);
  errand.copying =
      workshop_.copier.pull(device, list, from_host && handle.empty() ? writer : nullptr,
                            bounces ? errand.slot : nullptr);
  return true;
}

void Responder::answer(Errand& errand) {
  const bool leases = errand.request == Message::fetch || errand.request == Message::reserve;
  base::Writer out = link_.send(leases ? Message::lease : Message::done);
  peer::put_reason(out.put(errand.id), errand.obstacle);
  if (!leases) {
    return reset(errand);
  }
  errand.state = Errand::State::leased;
  errand.leased_at = link_.worker().now();
  Slab* const slab = errand.slab;
  if (errand.reach != Reach::by_key) {
    return peer::put_share(out, slab != nullptr ? slab->share() : errand.slot->share());
  }
  auto& registrations = slab != nullptr ? slab->registrations() : errand.slot->registrations();
  fabric::put_key(out.flag(slab != nullptr), registrations.require(link_.registrar()).key());
}

void Responder::refuse(Errand& errand, const Error& why) {
  reset(errand);
  base::Writer out = link_.send(Message::failed);
  peer::put_error(out.put(errand.id), why);
}

void Responder::reset(Errand& errand) noexcept {
  std::exchange(errand.copying, {}).drain();
  if (errand.slot != nullptr) {
    workshop_.slots.release(std::exchange(errand.slot, nullptr));
    --slots_held_;
  }
  errand.signal.reset();
  errand.mapping.reset();
  errand.obstacle.reset();
  errand.slab = nullptr;
  errand.reach = Reach::by_key;
  errand.state = Errand::State::idle;
}

peer::Activity Responder::advance() {
  peer::Activity activity;
  activity.worked = 0 < std::erase_if(copying_, [&](Errand* errand) {
                      try {
                        if (!errand->copying.finished()) {
                          return false;
                        }
                        answer(*errand);
                      } catch (const Error& failure) {
                        refuse(*errand, failure);
                      }
                      return true;
                    });
  while (!queued_.empty() && attempt(*queued_.front(), queued_.front()->body)) {
    queued_.erase(queued_.begin());
    activity.worked = true;
  }
  // A slot that the peer itself gives back comes with a message. Those of other links do not.
  activity.unfinished =
      !copying_.empty() || (!queued_.empty() && slots_held_ < workshop_.slots.fair_share());
  return activity;
}

base::Time Responder::on_tick(base::Time now) {
  const Duration patience = link_.node().settings().peer_timeout;
  for (const Errand& errand : errands_) {
    if (errand.state == Errand::State::leased && now - errand.leased_at > patience &&
        workshop_.slots.has_waiters()) {
      base::fail(ErrorCode::limit_exceeded, "the peer has sat on a staging slot for ",
                 base::in_seconds(patience), " while others wait for one");
    }
  }
  return mappings_.expire(now);
}

void Responder::finish_copies() noexcept {
  for (Errand* errand : copying_) {
    errand->copying.drain();
  }
}

void Responder::stop() noexcept {
  for (Errand& errand : errands_) {
    reset(errand);
  }
  queued_.clear();
  copying_.clear();
  workshop_.slots.withdraw(&link_);
}

}  // namespace yonder::transfer

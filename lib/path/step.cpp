#include "path/step.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "memory/range.hpp"

namespace yonder::path {

void Step::start(const TransferState& state, const Choice& chosen) {
  transfer = &state;
  slice = chosen.slice;
  row = chosen.row;
  report.connection_reason = chosen.reason;
  write = state.write;
  size = slice.bytes;
  flush_at.reset();
}

void Step::leave_transfer() noexcept {
  let_go();
  transfer = nullptr;
}

void Step::finish() noexcept {
  leave_transfer();
  lease_key = {};
  commits_ = 0;
  loads_ = false;
  lease_access_ = wire::SlotAccess::by_key;
  owes_flush = lease_is_on_gpu = needs_flush_there = leased = on_wire = awaiting_lease =
      awaiting_done = false;
  report = {};
}

bool touches_revoked(const TransferState& transfer, const plan::Slice& slice) {
  bool touches = false;
  plan::for_each_run(transfer.layout, slice, [&](const plan::Pieces& pieces) {
    touches |= transfer.remotes[pieces.run().remote]->revoked;
  });
  return touches;
}

void Step::check_fallback() const {
  if (!transfer->allow_fallback && report.is_fallback()) {
    base::fail(ErrorCode::fallback_refused, "only a slower path is open: ", report.explanation());
  }
}

// `far_end` gives the other end of a run's pieces, and `far_piece` that of one listed piece.
template <typename FarEnd, typename FarPiece>
CopyList Step::list_pieces(std::span<memory::Copy> room, FarEnd far_end, FarPiece far_piece) const {
  CopyList list = copier().list_in(room);
  list.bypass_cache = !write && transfer->bypasses_cache();
  plan::for_each_run(transfer->layout, slice, [&](const plan::Pieces& part) {
    if (const plan::StridedPieces* strided = part.strided()) {
      const base::GridEnd far = far_end(part.run(), *strided);
      return list.add(
          {strided->window, write ? far : strided->local, write ? strided->local : far});
    }
    memory::Copy* copy = list.extend(part.count()).data();
    std::uint64_t bytes = 0;
    for (auto place = far_piece(part.run()); const plan::Segment& piece : part.listed()) {
      std::byte* const far = place(piece);
      *copy++ = write ? memory::Copy{far, piece.local, piece.size}
                      : memory::Copy{piece.local, far, piece.size};
      bytes += piece.size;
    }
    list.plain_bytes += bytes;
  });
  return list;
}

CopyList Step::list_through(std::byte* staging, std::span<memory::Copy> room) const {
  const auto take = [&](std::uint64_t bytes) { return std::exchange(staging, staging + bytes); };
  return list_pieces(
      room,
      [&](const plan::Run& /*run*/, const plan::StridedPieces& part) {
        return base::packed_end(part.window, memory::address_of(take(part.window.bytes)));
      },
      [&](const plan::Run& /*run*/) {
        return [&](const plan::Segment& piece) { return take(piece.size); };
      });
}

CopyList Step::list_with_regions(std::span<memory::Copy> room) const {
  const auto origin_of = [&](const plan::Run& run) {
    return memory::address_of(transfer->remotes[run.remote]->source()->origin);
  };
  return list_pieces(
      room,
      [&](const plan::Run& run, const plan::StridedPieces& part) {
        base::GridEnd end = part.remote;
        end.origin += origin_of(run);
        return end;
      },
      [&](const plan::Run& run) {
        return [origin = origin_of(run)](const plan::Segment& piece) {
          return base::pointer_to(origin + piece.offset);
        };
      });
}

void Step::copy_through_slot() {
  CopyList list = list_through(payload->data(), slot->list());
  list.has_host_end = !uses_gpu_slot();
  copying = copier().run(device(), list);
}

void Step::post(bool defers_flush) {
  const bool needs_flush = write && !link.confirms_delivery;
  pieces = operations;
  flushes = needs_flush && !defers_flush;
  owes_flush = needs_flush && defers_flush;
  on_wire = true;
  link.endpoint->post(*this);
}

void Step::post_flush() {
  pieces = {};
  flushes = true;
  owes_flush = false;
  on_wire = true;
  link.endpoint->post(*this);
}

void Step::on_complete() {
  on_wire = false;
  link.task.activate();
}

void Step::fetch(wire::SlotAccess access) {
  lease_access_ = access;
  ask_with_pieces(wire::Fetch{id, access});
}

void Step::commit() {
  leased = false;
  ask_with_pieces(wire::Commit{id, transfer->bypasses_cache()});
  note_commit();
}

void Step::load() {
  loads_ = true;
  ask_with_pieces(wire::Load{id});
}

void Step::store() {
  ask_with_pieces(wire::Store{id, link.session.permit().stamp(), {payload->data(), size}});
  note_commit();
}

void Step::note_commit() {
  link.commits_expire_at =
      std::max(link.commits_expire_at,
               base::Clock::now() + control::lease_time(commits_++) + control::permit_time);
}

void Step::release_lease() {
  if (std::exchange(leased, false)) {
    link.channel.send(wire::Release{id});
  }
}

void Step::on_answer(wire::Type type, base::Reader& in) {
  const bool renews = commits_ > 0 && awaiting_done && link.terms.has(wire::permits);
  const bool expected = type == wire::Type::lease  ? awaiting_lease || renews
                        : type == wire::Type::done ? awaiting_done
                                                   : awaiting_lease || awaiting_done;
  in.require(expected, "it answers a step that asked nothing");
  if (type == wire::Type::failed) {
    const Error refusal = wire::decode<wire::Failed>(in).why.value();
    failure = base::error(refusal.code(), "at the owner, ", refusal.what());
  } else {
    const base::Reason fallback_reason = type == wire::Type::lease
                                             ? wire::decode<wire::Lease>(in).fallback_reason
                                             : wire::decode<wire::Done>(in).fallback_reason;
    try {
      if (type == wire::Type::lease) {
        take_lease(in);
      }
      if (fallback_reason && transfer != nullptr) {
        report.owner_reason = wire::located("at the owner, ", fallback_reason);
        check_fallback();
      }
    } catch (const Error& error) {
      failure = error;
    }
  }
  awaiting_lease = awaiting_done = false;
}

void Step::take_lease(base::Reader& in) {
  if (loads_) {
    const base::ByteView bytes = in.blob();
    in.require(bytes.size() == size, "it carries other bytes than were asked for");
    // The slot is gone if the transfer has ended without waiting.
    if (payload != nullptr) {
      std::ranges::copy(bytes, payload->data());
    }
    return;
  }
  leased = true;
  if (commits_ > 0) {
    return;
  }
  if (lease_access_ != wire::SlotAccess::by_key) {
    const auto share = wire::decode<wire::SlotShare>(in);
    lease_share.handle.assign(share.handle.begin(), share.handle.end());
    lease_share.offset = share.offset;
    return;
  }
  const auto lease = wire::decode<wire::SlotKey>(in);
  lease_is_on_gpu = lease.on_gpu;
  if (lease.on_gpu) {
    report.owner = std::min(report.owner, Route::bounced);
  }
  lease_key = link.registrar->import(lease.key);
}

}  // namespace yonder::path

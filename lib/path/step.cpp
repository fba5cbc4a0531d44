#include "path/step.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"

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

CopyList Step::list_through(std::byte* staging, std::span<memory::Copy> room) const {
  const CopyList list{room.first(slice.pieces), size, !write && transfer->bypasses_cache()};
  memory::Copy* copy = list.copies.data();
  plan::for_each_run(transfer->layout, slice, [&](const plan::Pieces& run) {
    run.for_each([&, gathers = write](const plan::Segment& piece) {
      *copy++ = gathers ? memory::Copy{staging, piece.local, piece.size}
                        : memory::Copy{piece.local, staging, piece.size};
      staging += piece.size;
    });
  });
  return list;
}

void Step::copy_through_slot() {
  copying = copier().run(device(), list_through(payload->data(), slot->list()));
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

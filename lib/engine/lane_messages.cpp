// How a Lane handles what its peer sends.
#include "base/error.hpp"
#include "engine/lane.hpp"

namespace yonder::engine {
namespace {

using wire::Type;

/// The target of operations polls for somewhat longer than the time between two doorbells.
constexpr Duration awake_after_doorbell = std::chrono::milliseconds(2);

}  // namespace

bool Lane::on_readable() {
  channel_.fill(reactor().now());
  return take_messages();
}

// A hang-up comes after the last byte, so it takes one more read than the bytes do.
void Lane::catch_up() {
  for (std::size_t left = channel_.unread(); left > 0;) {
    const std::size_t received = channel_.fill(reactor().now());
    left -= received == 0 ? left : std::min(left, received);
    take_messages();
  }
  on_readable();
}

bool Lane::take_messages() {
  bool worked = false;
  while (const std::optional<wire::Channel::Incoming> message =
             channel_.next([this](Type type) { return !must_wait(type); })) {
    base::Reader in(message->body);
    dispatch(message->type, in);
    worked |= wire::is_work(message->type);
  }
  if (worked) {
    worker_.expect_messages();
  }
  return worked;
}

// The peer's requests can arrive before the event that makes this side ready. They then stay in the
// channel until it is.
bool Lane::must_wait(Type next) const {
  if (phase_ != Phase::connecting || !has_peer_contact_) {
    return false;
  }
  return traffic_ ? wire::is_for_step(next)
                  : next != Type::goodbye && next != Type::doorbell &&
                        !(next == Type::reset && can_speak_of_reset());
}

void Lane::dispatch(Type type, base::Reader& in) {
  if (type == Type::goodbye) {
    return on_goodbye(wire::decode<wire::Goodbye>(in));
  }
  if (type == Type::doorbell) {
    return worker_.stay_awake(awake_after_doorbell);
  }
  if (awaits_reset_ && (type == Type::ready || type == Type::invite || wire::is_for_step(type))) {
    return;
  }
  if (type == Type::ready) {
    return on_ready(in);
  }
  if (type == Type::reset) {
    return on_reset(wire::decode<wire::Reset>(in));
  }
  const bool reconnects = type == Type::invite || type == Type::drained || type == Type::closed;
  if (has_been_reset_ && !reconnects) {
    // The peer has been open, so the provider connects the two, though this side has not seen it.
    begin_traffic();
  }
  in.require((traffic_ || has_been_reset_) && (phase_ == Phase::open || !wire::is_for_step(type)),
             "it comes out of turn");
  switch (type) {
    case Type::drained:
    case Type::closed:
      in.require(terms().has(wire::rails) && phase_ >= Phase::draining && !awaits_reset_,
                 "it comes out of turn");
      (type == Type::drained ? parting_.peer_has_drained : parting_.peer_has_closed) = true;
      return;
    case Type::invite:
      in.require(session_->is_dialer() && (phase_ == Phase::draining || phase_ == Phase::closed),
                 "it comes out of turn");
      setup_.invitation = wire::decode<wire::Invite>(in).invitation;
      return;
    case Type::ping:
      return channel_.send(wire::Pong());
    case Type::pong:
      return stall_watch_.on_pong(reactor().now());
    case Type::want_lanes:
      return on_want_lanes(wire::decode<wire::WantLanes>(in));
    default:
      return dispatch_traffic(type, in);
  }
}

void Lane::dispatch_traffic(Type type, base::Reader& in) {
  Traffic& traffic = *traffic_;
  switch (type) {
    case Type::list:
    case Type::open:
    case Type::ask_metrics:
      return traffic.grants->on_question(type, in.rest());
    case Type::detach:
      return traffic.grants->on_detach(wire::decode<wire::Detach>(in).handle,
                                       traffic.responder.copies_started());
    case Type::apply:
      return traffic.grants->on_apply(wire::decode<wire::Apply>(in));
    case Type::opened:
      if (traffic.lead) {
        traffic.lead->on_news();
      }
      [[fallthrough]];
    case Type::listed:
    case Type::applied:
    case Type::metrics:
      return traffic.imports.on_answer(type, in);
    case Type::revoke:
      return traffic.imports.on_revoke(wire::decode<wire::Revoke>(in).handle);
    case Type::lease:
    case Type::done:
    case Type::failed:
      return traffic.initiator.on_answer(type, in);
    default:
      if (wire::is_for_step(type)) {
        return traffic.responder.on_request(type, in);
      }
      in.require(traffic.lead && traffic.lead->on_message(type, in), "its type is unknown");
  }
}

void Lane::on_goodbye(const wire::Goodbye& goodbye) {
  if (traffic_ && goodbye.writes_have_ended.value) {
    session_->writer().writes_have_ended = true;
  }
  base::fail(traffic_ ? ErrorCode::disconnected : goodbye.why->code(),
             "the peer says: ", goodbye.why->what());
}

void Lane::on_ready(base::Reader& in) {
  in.require(phase_ == Phase::connecting && !setup_.welcome, "it comes out of turn");
  const auto ready = wire::decode<wire::Ready>(in);
  if (setup_.index == 0 && !std::exchange(has_taken_verdict_, true)) {
    setup_.terms->take_local_verdict(wire::decode<wire::LocalVerdict>(in));
  }
  base::Reader encoded(ready.contact);
  auto contact = wire::decode<wire::Contact>(encoded);
  peer_needs_doorbell_ = ready.needs_doorbell;
  has_peer_contact_ = true;
  connecting_since_ = reactor().now();
  endpoint_->set_peer({std::move(contact.address), std::move(contact.key)});
}

void Lane::on_want_lanes(const wire::WantLanes& wanted) {
  control::LaneMask lanes = terms().has(wire::rails) ? 0 : session_->lanes().agreed();
  for (const wire::WantedLane& lane : wanted.lanes.value) {
    base::require_of_peer(session_->lanes().learn(lane), "it wants an unknown lane");
    lanes |= control::lane_bit(lane.index);
  }
  group_.open_lanes(lanes);
}

}  // namespace yonder::engine

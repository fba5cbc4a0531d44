// How a Lane closes its endpoint, and gets a new one.
#include "base/error.hpp"
#include "engine/lane.hpp"

namespace yonder::engine {
namespace {

using namespace std::chrono_literals;

/// This is far longer than a step's copy takes. A local peer that needs more is frozen or dead.
constexpr Duration copy_timeout = 250ms;
/// If both sides drain a shared endpoint within this time, it stays open for the other peers.
constexpr Duration drain_timeout = 100ms;
/// A lane that keeps failing waits this long before each new attempt.
constexpr Duration retry_pause = 500ms;

}  // namespace

// On the local path and on shm the peer copies our memory itself, and only the end of the session
// stops that.
bool Lane::can_reset() const {
  return terms().has(wire::resets) && terms().local() == nullptr && !provider().host_only();
}

bool Lane::can_speak_of_reset() const {
  return traffic_ || (terms().has(wire::rails) && !setup_.welcome && can_reset() &&
                      (setup_.index != 0 || (has_sent_verdict_ && has_taken_verdict_)));
}

bool Lane::may_go_down() const {
  return terms().has_several_nics() && (traffic_ || (setup_.index != 0 && !setup_.welcome));
}

void Lane::note_down(const std::string& why) {
  session_->lanes().on_closing(setup_.index);
  session_->on_lane_down(
      setup_.index,
      base::reason("the rail over ", setup_.rail->provider().nic.name, " is down: ", why));
}

void Lane::go_down(const std::string& why) {
  begin_traffic();
  note_down(why);
  reset(false);
}

void Lane::watch_for_stall() {
  const base::Time now = reactor().now();
  switch (stall_watch_.check(now, endpoint_->busy(), endpoint_->completions())) {
    case StallWatch::Verdict::dead:
      return go_down(
          base::concat("nothing has crossed it for ", base::in_seconds(2 * StallWatch::patience)));
    case StallWatch::Verdict::ping:
      return channel_.send(wire::Ping());
    case StallWatch::Verdict::wait:
      return reactor().tick_by(stall_watch_.due());
  }
}

void Lane::break_off() {
  if (!can_reset()) {
    base::fail(ErrorCode::disconnected,
               "the peer left a transfer hanging that had timed out or was cancelled, and closing "
               "the connection was the only way to stop it");
  }
  reset(true);
}

void Lane::on_fabric_failure() {
  const Error failure = *fabric_failure_;
  if (traffic_ ? phase_ == Phase::open : terms().has(wire::rails) && !setup_.welcome) {
    on_readable();  // A goodbye or a reset from the peer explains the failure better.
  }
  if (!fabric_failure_) {
    return;
  }
  if (may_go_down()) {
    return go_down(failure.what());
  }
  if (port_probe_ && failure.code() == ErrorCode::fabric_failure) {
    throw port_probe_->closed(failure.code(), failure.what());
  }
  if (!traffic_ || !has_peer_contact_ || !can_reset() || std::exchange(is_suspect_, true)) {
    throw Error(failure);
  }
  session_->node().log(LogLevel::info, "with ", session_->address(), ", lane ", setup_.index,
                       " connects again: ", failure.what());
  reset(false);
}

void Lane::reset(bool on_purpose) {
  channel_.send(wire::Reset{on_purpose});
  awaits_reset_ = has_been_reset_ = true;
  set_unconfirmed(unconfirmed_ || (traffic_ && traffic_->initiator.is_writing()));
  reconnect_at_ = reactor().now() + (phase_ == Phase::open || on_purpose ? 0ms : retry_pause);
  close_endpoint();
}

void Lane::on_reset(const wire::Reset& theirs) {
  const bool has_unused_invitation = phase_ == Phase::closed && !setup_.invitation.empty();
  base::require_of_peer(can_speak_of_reset() && can_reset() &&
                            (awaits_reset_ || phase_ <= Phase::open || has_unused_invitation),
                        "it comes out of turn");
  // Our endpoint may have failed only because the peer closed its own.
  is_suspect_ &= !theirs.on_purpose;
  if (has_unused_invitation) {
    setup_.invitation.clear();
    parting_ = {.has_sent_drained = true};
    channel_.send(wire::Reset());
    channel_.send(wire::Drained());
    channel_.send(wire::Closed());
  } else if (!awaits_reset_) {
    if (!theirs.on_purpose && may_go_down()) {
      begin_traffic();
      note_down("the peer's end has failed");
    }
    const base::Time now = reactor().now();
    reset(false);
    reconnect_at_ = theirs.on_purpose ? now : reconnect_at_;
  }
  awaits_reset_ = false;
}

void Lane::set_unconfirmed(bool unconfirmed) {
  if (std::exchange(unconfirmed_, unconfirmed) == unconfirmed) {
    return;
  }
  if (unconfirmed) {
    ++group_.unconfirmed_lanes;
  } else if (--group_.unconfirmed_lanes == 0) {
    group_.wake_first_lane();
  }
}

void Lane::close_endpoint() {
  phase_ = Phase::draining;
  closing_since_ = reactor().now();
  fabric_failure_.reset();
  port_probe_.reset();
  if (traffic_) {
    ++session_->writer().closing_endpoints;
    session_->lanes().on_closing(setup_.index);
  }
  endpoint_->close();
  activate();
}

// After a goodbye, nothing else that the peer says matters.
void Lane::listen_while_ending() noexcept {
  try {
    channel_.flush();
    do {
      while (const std::optional<wire::Channel::Incoming> message = channel_.next()) {
        parting_.peer_has_drained |= message->type == wire::Type::drained;
      }
    } while (channel_.fill(reactor().now()) > 0 &&
             reactor().update_now() < closing_since_ + drain_timeout);
  } catch (...) {
    parting_.peer_has_closed = true;
  }
}

void Lane::part_from_peer() {
  if (ending_ && channel_.socket()) {
    listen_while_ending();
  }
  if (!parting_.has_sent_drained && terms().has(wire::rails) && endpoint_->drain()) {
    parting_.has_sent_drained = true;
    session_->send_on(channel_, weak_from_this(), wire::Drained());
  }
  if (!endpoint_->is_shared()) {
    return;
  }
  // A peer that has no key can have posted nothing but its probe.
  const bool is_harmless = !traffic_ || !traffic_->grants->has_given_keys();
  if (parting_.has_sent_drained && (parting_.peer_has_drained || is_harmless)) {
    endpoint_->leave();
  } else if ((parting_.has_sent_drained && parting_.peer_has_closed) ||
             reactor().now() >= closing_since_ + drain_timeout) {
    endpoint_->replace();
  }
}

bool Lane::drain() {
  part_from_peer();
  if (!endpoint_->is_closed()) {
    return false;
  }
  if (traffic_) {
    const control::LocalPeer* local = traffic_->link.terms.local();
    if (!traffic_->initiator.finish_copies() || !traffic_->responder.finish_copies() ||
        (local != nullptr && local->is_copying() &&
         reactor().now() < closing_since_ + copy_timeout)) {
      return false;
    }
    traffic_->responder.interrupt();
    traffic_->initiator.interrupt();
    traffic_->link.endpoint = nullptr;
    --session_->writer().closing_endpoints;
  }
  part_from_peer();
  if (ending_) {
    channel_.close(goodbye_);
  } else if (terms().has(wire::rails)) {
    channel_.send(wire::Closed());
  }
  phase_ = Phase::closed;
  if (!traffic_) {
    reactor().tick_by(reactor().now());
  }
  release_writes_at_ = std::max(reactor().now() + control::unconfirmed_write_delay,
                                traffic_ ? traffic_->link.commits_expire_at : base::Time());
  return true;
}

void Lane::advance_closed() {
  if (ending_ && traffic_ && traffic_->grants->clear()) {
    --session_->writer().endpoints;
    traffic_->imports.clear();
  }
  if (!ending_ && traffic_ && parting_.peer_has_closed) {
    // Nothing of the interrupted writes can land any more, so other lanes may repeat them.
    traffic_->initiator.release_writes(true);
    set_unconfirmed(false);
  }
  // Work on the executor may still use what the endpoint has registered.
  if (ending_ ? offloads() > 0 : traffic_ && traffic_->grants->is_busy()) {
    return;
  }
  if (!ending_ && may_connect_again()) {
    connect();
  } else if (ending_ && !(traffic_ && traffic_->initiator.holds_writes())) {
    if (traffic_) {
      traffic_->link.mappings.clear();
    }
    endpoint_.reset();
    former_endpoint_.reset();
    setup_.rail.reset();
    retire();
  }
}

bool Lane::may_connect_again() {
  if (awaits_reset_ || (endpoint_ && terms().has(wire::rails) && !parting_.peer_has_closed)) {
    return false;
  }
  if (session_->is_dialer()) {
    return !setup_.invitation.empty();
  }
  reactor().tick_by(reconnect_at_ > reactor().now() ? reconnect_at_ : base::Time::max());
  return reactor().now() >= reconnect_at_;
}

}  // namespace yonder::engine

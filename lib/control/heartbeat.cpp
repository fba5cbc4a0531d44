#include "control/heartbeat.hpp"

namespace yonder::control {

// Our pings also show that we are alive while a worker is held up, so they are never far apart.
Heartbeat::Heartbeat(Duration timeout)
    : timeout_(std::min<Duration>(timeout, std::chrono::hours(24 * 365))),
      ping_interval_(std::min<Duration>(timeout / 4, std::chrono::milliseconds(2500))) {}

// The time runs from our own ping, so that a pause of this process is not blamed on the peer.
Heartbeat::Verdict Heartbeat::check(base::Time now, base::Time last_heard,
                                    const std::function<wire::Channel::Health()>& health) {
  if (now - last_heard < ping_interval_ || (first_ping_ && last_heard >= *first_ping_)) {
    first_ping_.reset();
    return Verdict::wait;
  }
  const wire::Channel::Health state = health();
  if (!first_ping_ || state.has_unread) {
    first_ping_ = now;
    saw_outage_ = failed_since_ = false;
    retransmissions_then_.reset();
  }
  saw_outage_ |= state.retransmissions > 0;

  if (const Duration silence = now - *first_ping_; silence >= timeout_) {
    // The outage is too long once a packet that was sent after the timeout has gone unanswered. If
    // it is over, the peer's own retransmission can take as long again as the outage did.
    const bool still_cut = state.retransmissions > retransmissions_then_.value_or(UINT32_MAX);
    if (!saw_outage_ || (still_cut && failed_since_) || silence >= 2 * timeout_ + ping_interval_) {
      return Verdict::give_up;
    }
    failed_since_ = still_cut;
    retransmissions_then_ = retransmissions_then_.value_or(state.retransmissions);
  }
  if (now - last_ping_ < ping_interval_ && *first_ping_ != now) {
    return Verdict::wait;
  }
  last_ping_ = now;
  return Verdict::ping;
}

}  // namespace yonder::control

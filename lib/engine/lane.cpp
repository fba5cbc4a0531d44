#include "engine/lane.hpp"

#include "base/error.hpp"

namespace yonder::engine {
namespace {

using namespace std::chrono_literals;

/// A provider without a file descriptor to sleep on cannot wake the target of an operation. So the
/// initiator sends a doorbell message this often while it has operations in flight.
constexpr Duration doorbell_interval = 500us;
/// This is far longer than a step's copy takes. A local peer that needs more is frozen or dead.
constexpr Duration copy_timeout = 250ms;
/// Steps on a closing region get this long to finish, which is well within the owner's patience.
constexpr Duration revocation_grace = 500ms;

/// Returns the piece size below which packing beats one operation for each piece. See
/// docs/performance.md.
std::uint64_t default_pack_below(const fabric::Offer& provider) {
  return fabric::runs_on_nic(provider.name) ? 4 << 10 : 128 << 10;
}

}  // namespace

Lane::Traffic::Traffic(Lane& lane, const control::Terms& terms)
    : grants(std::make_shared<control::Grants>(lane.shared_from_this(), lane.setup_.index == 0,
                                               lane.session_, lane.setup_.channel)),
      imports(lane, lane.setup_.index, *lane.session_, lane.channel_),
      link{.task = lane,
           .index = lane.setup_.index,
           .session = *lane.session_,
           .terms = terms,
           .provider = lane.setup_.rail->provider().offer,
           .pack_below = lane.session_->node().settings().pack_below.value_or(
               default_pack_below(lane.setup_.rail->provider().offer)),
           .channel = lane.channel_,
           .grants = *grants,
           .imports = imports,
           .pool = lane.resources_.staging,
           .accounts = lane.group_.accounts,
           .copiers = lane.worker_.copiers()},
      initiator(link, lane.worker_, lane.scheduler_),
      responder(link) {
  if (link.index == 0) {
    lead.emplace(link, lane.scheduler_, lane.calls_, lane.resources_.controller,
                 *lane.resources_.inbox);
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
void Lane::start(const Surroundings& surroundings, control::LaneSetup setup) noexcept {
  surroundings.worker.add_rail(setup.rail);
  const auto lane = std::make_shared<Lane>(surroundings, std::move(setup));
  surroundings.session->add_watcher(lane);
  surroundings.worker.reactor().adopt(lane);
}

Lane::Lane(const Surroundings& surroundings, control::LaneSetup setup)
    : Task(surroundings.worker.reactor()),
      resources_(surroundings.resources),
      worker_(surroundings.worker),
      session_(surroundings.session),
      group_(surroundings.group),
      scheduler_(surroundings.scheduler),
      calls_(surroundings.calls),
      setup_(std::move(setup)),
      channel_(*setup_.channel) {
  channel_.trust();
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
void Lane::detach(std::uint64_t handle) noexcept {
  if (!ending_) {
    try {
      traffic_->imports.detach(handle);
    } catch (const Error& why) {
      fail(why);
    }
    activate();
  }
}

void Lane::connect() {
  phase_ = Phase::connecting;
  deadline_ = base::after(reactor().now(), session_->node().settings().timeout);
  reactor().tick_by(deadline_);
  has_peer_contact_ = usable_ = false;
  endpoint_.emplace(*setup_.rail, static_cast<Observer&>(*this));
  if (session_->is_dialer()) {
    endpoint_->dial(std::exchange(setup_.invitation, {}));
  } else {
    endpoint_->invite();
  }
}

void Lane::run_blocking(std::function<void()> work, Continuation then) {
  offload(&endpoint_, std::move(work), std::move(then));
}

void Lane::on_invitation(const base::Bytes& invitation) {
  traffic_ ? channel_.send(wire::Invite{invitation})
           : std::exchange(setup_.welcome, nullptr)(invitation);
}

void Lane::on_endpoint_up(const fabric::Endpoint::Contact& own) {
  const wire::Ready ready{wire::encode(wire::Contact{own.address, own.key}),
                          !setup_.rail->has_descriptors()};
  if (setup_.index == 0 && !traffic_) {
    channel_.send(ready, setup_.terms->local_verdict());
  } else {
    channel_.send(ready);
  }
  activate();
}

void Lane::on_endpoint_usable() {
  usable_ = true;
  activate();
}

void Lane::on_endpoint_broken(const Error& error) {
  fabric_failure_ = error;
  activate();
}

void Lane::become_open() {
  const bool is_new = !traffic_;
  if (is_new) {
    if (setup_.index == 0) {
      session_->establish(setup_, shared_from_this());
    }
    traffic_.emplace(*this, session_->terms());
    ++session_->writer().endpoints;
    setup_.on_failure = nullptr;
  }
  phase_ = Phase::open;
  traffic_->link.endpoint = &*endpoint_;
  traffic_->link.registrar = endpoint_->registrar();
  traffic_->imports.use(endpoint_->registrar());
  // The owner has closed its old endpoint by now, so nothing of these writes can land any more.
  traffic_->initiator.release_writes(true);
  set_unconfirmed(false);
  if (is_new) {
    group_.on_lane_ready(setup_.index, shared_from_this(), worker_, endpoint_->registrar());
  }
}

base::Activity Lane::advance() {
  if (!ending_ && session_->closed()) {
    fail(session_->cause());
  }
  base::Activity activity;
  if (!ending_ && fabric_failure_) {
    on_fabric_failure();
  }
  if (phase_ == Phase::draining) {
    activity.unfinished = !drain();
  }
  if (phase_ != Phase::draining && traffic_ && traffic_->initiator.holds_writes()) {
    reactor().now() < release_writes_at_ ? reactor().tick_by(release_writes_at_)
                                         : traffic_->initiator.release_writes(ending_);
  }
  if (phase_ == Phase::closed) {
    advance_closed();
  }
  if (ending_) {
    return activity;
  }
  if (phase_ == Phase::connecting) {
    activity.worked = take_messages();
    if (usable_ && phase_ == Phase::connecting) {
      become_open();
      take_messages();
      activity.worked = true;
    }
  }
  if (traffic_) {
    activity |= run_traffic();
  }
  // While the lane connects, the operation in flight is its probe.
  if (peer_needs_doorbell_ && phase_ <= Phase::open && endpoint_->busy()) {
    activity.unfinished = true;
    if (reactor().now() >= next_doorbell_ && !channel_.has_unsent()) {
      next_doorbell_ = reactor().now() + doorbell_interval;
      channel_.send(wire::Doorbell());
    }
  }
  if (channel_.take_sent_work()) {
    worker_.expect_messages();
  }
  watch(channel_.socket(), true, channel_.has_unsent() && !channel_.flush());
  return activity;
}

base::Activity Lane::run_traffic() {
  Traffic& traffic = *traffic_;
  base::Activity activity;
  if (traffic.lead) {
    activity |= traffic.lead->begin_round();
  }
  if (phase_ == Phase::open) {
    traffic.grants->answer_questions(traffic.link.registrar);
    activity |= traffic.responder.advance();
    activity |= traffic.initiator.advance(std::max(group_.ready_lanes.load(), 1U) - 1);
    is_suspect_ &= !traffic.initiator.take_progress();
    if (traffic.initiator.is_stuck()) {
      break_off();
    }
  }
  if (traffic.grants->has_detached()) {
    traffic.grants->release_detached(traffic.responder.copies_finished());
  }
  if (traffic.imports.revoked_since()) {
    release_revoked();
  }
  if (traffic.lead) {
    traffic.lead->end_round(group_.unconfirmed_lanes == 0);
    if (traffic.lead->is_stuck()) {
      base::fail(ErrorCode::disconnected,
                 "the peer did not answer the notification of a transfer that had timed out or was "
                 "cancelled, and closing the connection was the only way to withdraw it");
    }
  }
  return activity;
}

void Lane::release_revoked() {
  if (!traffic_->initiator.touches_revoked()) {
    return traffic_->imports.release_revoked();
  }
  const base::Time deadline = *traffic_->imports.revoked_since() + revocation_grace;
  if (reactor().now() < deadline) {
    reactor().tick_by(deadline);
  } else if (phase_ == Phase::open && can_reset()) {
    reset(true);
  }
}

// On the local path and on shm the peer copies our memory itself, and only the end of the session
// stops that.
bool Lane::can_reset() const {
  const control::Terms& terms = session_->terms();
  return terms.has(wire::resets) && terms.local() == nullptr &&
         !traffic_->link.provider.host_only();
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
  if (traffic_ && phase_ == Phase::open) {
    on_readable();  // A goodbye or a reset from the peer explains the failure better.
  }
  if (!fabric_failure_) {
    return;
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
  awaits_reset_ = true;
  set_unconfirmed(unconfirmed_ || traffic_->initiator.is_writing());
  close_endpoint();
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
  deadline_ = reactor().now() + copy_timeout;
  fabric_failure_.reset();
  if (traffic_) {
    ++session_->writer().closing_endpoints;
  }
  endpoint_->close();
  activate();
}

bool Lane::drain() {
  if (!endpoint_->is_closed()) {
    return false;
  }
  if (traffic_) {
    const control::LocalPeer* local = traffic_->link.terms.local();
    if (!traffic_->initiator.finish_copies() || !traffic_->responder.finish_copies() ||
        (local != nullptr && local->is_copying() && reactor().now() < deadline_)) {
      return false;
    }
    traffic_->responder.interrupt();
    traffic_->initiator.interrupt();
    traffic_->link.endpoint = nullptr;
    --session_->writer().closing_endpoints;
  }
  phase_ = Phase::closed;
  release_writes_at_ = std::max(reactor().now() + control::unconfirmed_write_delay,
                                traffic_ ? traffic_->link.commits_expire_at : base::Time());
  return true;
}

void Lane::advance_closed() {
  if (ending_ && traffic_ && traffic_->grants->clear()) {
    --session_->writer().endpoints;
    traffic_->imports.clear();
  }
  // Work on the executor may still use what the endpoint has registered.
  if (ending_ ? offloads() > 0 : traffic_ && traffic_->grants->is_busy()) {
    return;
  }
  if (!ending_ && !awaits_reset_ && (!session_->is_dialer() || !setup_.invitation.empty())) {
    connect();
  } else if (ending_ && !(traffic_ && traffic_->initiator.holds_writes())) {
    if (traffic_) {
      traffic_->link.mappings.clear();
    }
    endpoint_.reset();
    setup_.rail.reset();
    retire();
  }
}

base::Time Lane::on_tick(base::Time now) {
  if (phase_ != Phase::open || traffic_->imports.revoked_since()) {
    activate();
  }
  if (ending_) {
    return base::Time::max();
  }
  base::Time next = base::Time::max();
  if (phase_ == Phase::connecting) {
    if (now >= deadline_) {
      base::fail(ErrorCode::timed_out, setup_.rail->provider().offer.name,
                 " did not connect within ", base::in_seconds(session_->node().settings().timeout),
                 "; check that no firewall blocks its ports");
    }
    next = deadline_;
  }
  if (traffic_) {
    channel_.shrink();
    traffic_->responder.check_leases(now);
    next = std::min({next, traffic_->link.mappings.expire(now), traffic_->imports.on_tick(now)});
  }
  return next;
}

// The order matters: first the peer is told, then the bytes stop, and only then is memory released.
// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
void Lane::fail(const Error& why) noexcept {
  if (std::exchange(ending_, true)) {
    return;
  }
  wire::Goodbye goodbye{why};
  if (traffic_) {
    session_->close(why);
    const bool may_still_write = scheduler_.stop(session_->error()) || group_.unconfirmed_lanes > 0;
    if (may_still_write && setup_.index == 0) {
      session_->node().remember_given_up(session_->terms().peer_identity, session_->terms().secret);
    }
    goodbye = {session_->cause(), {!may_still_write}};
    if (traffic_->lead) {
      traffic_->lead->stop();
    }
  } else {
    std::exchange(setup_.on_failure, nullptr)(why);
    setup_.welcome = nullptr;
  }
  unwatch();
  channel_.close(goodbye);
  if (phase_ == Phase::connecting || phase_ == Phase::open) {
    close_endpoint();
  }
}

}  // namespace yonder::engine

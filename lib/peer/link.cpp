#include "peer/link.hpp"

#include "base/error.hpp"
#include "peer/node.hpp"
#include "peer/session.hpp"

namespace yonder::peer {
namespace {

using namespace std::chrono_literals;

/// A provider without a file descriptor to sleep on cannot wake the target of an operation. So the
/// initiator sends a doorbell message this often while it has operations in flight, and the target
/// polls for somewhat longer after each doorbell.
constexpr Duration doorbell_interval = 500us;
constexpr Duration awake_after_doorbell = 2ms;

}  // namespace

Link::Link(Worker& worker, std::shared_ptr<Session> session, Channel channel,
           std::shared_ptr<fabric::Domain> domain)
    : worker_(worker),
      session_(std::move(session)),
      channel_(std::move(channel)),
      domain_(std::move(domain)),
      setup_deadline_(base::after(node().settings().timeout)),
      last_heard_(base::Clock::now()) {
  channel_.trust();
  endpoint_.emplace(*domain_, static_cast<Observer&>(*this));
}

Link::~Link() = default;

Link& Link::start(std::unique_ptr<Link> link) {
  Worker& worker = link->worker_;
  if (link->session_->link(worker.index()) != nullptr) {
    base::fail(ErrorCode::incompatible_peer, "the peer opened a lane twice");
  }
  const base::Fd& socket = link->channel_.socket();
  Link& started = worker.adopt(std::move(link), socket);
  started.session_->set_link(worker.index(), &started);
  return started;
}

Node& Link::node() const { return session_->node(); }

base::Writer Link::send(Message type) {
  worker_.activate(*this);
  if (type >= Message::list) {
    worker_.expect_messages();
  }
  return channel_.begin(type);
}

void Link::post(fabric::RmaRequest& request) {
  if (peer_needs_doorbell_) {
    ring_doorbell();
  }
  endpoint_->post(request);
}

void Link::ring_doorbell() {
  if (worker_.now() >= next_doorbell_ && !channel_.has_unsent()) {
    next_doorbell_ = worker_.now() + doorbell_interval;
    send(Message::doorbell);
  }
}

void Link::on_endpoint_up() {
  base::Writer out = send(Message::ready);
  out.blob(endpoint_->endpoint_info()).flag(!domain_->has_descriptors());
  if (lane() == 0) {
    session_->put_local_path_result(out);
  }
}

void Link::on_endpoint_usable() {
  usable_ = true;
  worker_.activate(*this);
}

void Link::on_endpoint_broken(const Error& error) {
  fabric_failure_ = error;
  worker_.activate(*this);
}

bool Link::on_readable() {
  channel_.fill();
  last_heard_ = worker_.now();
  pinged_.reset();
  return take_messages();
}

bool Link::take_messages() {
  bool worked = false;
  // The peer's requests can arrive before the event that makes this side ready. They then stay in
  // the channel until it is.
  while (ready() || !has_peer_info_) {
    const std::optional<Channel::Incoming> message = channel_.next();
    if (!message) {
      break;
    }
    base::Reader in(message->body);
    dispatch(message->type, in);
    if (message->type >= Message::list) {
      worked = true;
      worker_.expect_messages();
    }
  }
  return worked;
}

void Link::dispatch(Message type, base::Reader& in) {
  if (type == Message::goodbye) {
    const Error why = get_error(in);
    base::fail(ready() ? ErrorCode::disconnected : why.code(), "the peer says: ", why.what());
  }
  in.require(ready() != (type == Message::ready), "it comes out of turn");
  switch (type) {
    case Message::ready: {
      const base::ByteView endpoint_info = in.blob();
      peer_needs_doorbell_ = in.flag();
      if (lane() == 0) {
        session_->take_local_path_result(in);
      }
      has_peer_info_ = true;
      return endpoint_->set_peer_info(endpoint_info);
    }
    case Message::ping:
      send(Message::pong);
      return;
    case Message::pong:
      return;
    case Message::doorbell:
      return worker_.stay_awake(awake_after_doorbell);
    case Message::want_lanes:
      return session_->open_lanes();
    case Message::list:
      return exports_.on_list(in);
    case Message::open:
      return exports_.on_open(in);
    case Message::detach:
      return exports_.on_detach(in);
    case Message::apply:
      return exports_.on_apply(in);
    case Message::applied:
      return imports_.on_applied(in);
    case Message::listed:
      return imports_.on_listed(in);
    case Message::opened:
      return imports_.on_opened(in);
    case Message::revoke:
      return imports_.on_revoke(in);
    default:
      return traffic_->on_message(type, in);
  }
}

Activity Link::advance() {
  if (session_->closed()) {
    close(session_->error());
    return {};
  }
  if (fabric_failure_) {
    if (ready()) {
      on_readable();  // If the peer sent a goodbye, that explains the failure better.
    }
    throw Error(*fabric_failure_);
  }
  Activity activity;
  if (!ready()) {
    activity.worked = take_messages();
    if (usable_) {
      traffic_ = session_->traffic().add_link(*this);
      session_->on_link_ready(*this);
      take_messages();
      activity.worked = true;
    }
  }
  if (ready()) {
    activity |= traffic_->advance();
    imports_.advance();
  }
  if (peer_needs_doorbell_ && endpoint_->busy()) {
    ring_doorbell();
    activity.unfinished = true;
  }
  const bool flushed = !channel_.has_unsent() || channel_.flush();
  worker_.watch(*this, true, !flushed);
  return activity;
}

base::Time Link::on_tick(base::Time now) {
  if (!ready()) {
    if (now >= setup_deadline_) {
      base::fail(ErrorCode::timed_out, provider().name, " did not connect within ",
                 base::in_seconds(node().settings().timeout),
                 "; check that no firewall blocks its ports");
    }
    return setup_deadline_;
  }
  channel_.shrink();
  const base::Time next = traffic_->on_tick(now);
  return lane() == 0 ? std::min(next, check_liveness(now)) : next;
}

// The time-out runs from our own ping, so that a pause of this process is not blamed on the peer.
base::Time Link::check_liveness(base::Time now) {
  const Duration timeout = node().settings().peer_timeout;
  const Duration quarter = timeout / 4;
  if (pinged_ && now - *pinged_ >= timeout - quarter) {
    base::fail(ErrorCode::disconnected, "no sign of life for ", base::in_seconds(timeout),
               "; the peer is frozen or the network is down (see the option peer_timeout)");
  }
  if (!pinged_ && now - last_heard_ >= quarter) {
    pinged_ = now;
    send(Message::ping);
  }
  return base::after(now, quarter / 2);
}

void Link::close(const Error& why) noexcept {
  if (!endpoint_) {
    return;
  }
  if (ready() || lane() == 0) {
    session_->close(why);
  } else if (!session_->closed()) {
    session_->on_lane_failed(lane(), why);
  }
  session_->set_link(lane(), nullptr);
  worker_.retire(*this);
  // The order matters: first the peer is told, then the bytes stop, and only then is memory
  // released.
  channel_.close(session_->closed() ? session_->cause() : why);
  endpoint_.reset();
  const Error error = session_->closed() ? session_->error() : why;
  if (traffic_) {
    traffic_->stop(error);
  }
  imports_.clear(error);
  exports_.clear();
}

}  // namespace yonder::peer

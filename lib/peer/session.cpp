#include "peer/session.hpp"

#include "base/error.hpp"
#include "peer/checks.hpp"
#include "peer/handshake.hpp"
#include "peer/link.hpp"
#include "peer/node.hpp"

namespace yonder::peer {
namespace {

/// This is far longer than a step's copy takes. A peer that needs more is frozen or dead.
constexpr Duration copy_timeout = std::chrono::milliseconds(250);

void run_on(Link& link, const std::function<void(Link&)>& action) {
  try {
    action(link);
  } catch (...) {
    link.close(base::current_error());
  }
}

}  // namespace

Session::Session(std::shared_ptr<Node> node, const base::Address& peer, bool dialer)
    : node_(std::move(node)),
      address_(peer),
      address_text_(peer.text()),
      dialer_(dialer),
      traffic_(node_->traffic().add_session(*this)) {}

Session::~Session() = default;

bool Session::wait_until_settled(base::Time deadline) {
  return node_->worker(0).wait(settled_, deadline);
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
void Session::close(const Error& cause) noexcept {
  const std::shared_ptr<Session> self = shared_from_this();
  {
    const std::lock_guard lock(mutex_);
    if (cause_) {
      return;
    }
    cause_ = cause;
    closed_at_ = base::Clock::now();
    if (node_->closing()) {
      error_ = context_destroyed();
    } else if (was_ready_) {
      error_ = base::error(ErrorCode::disconnected, "disconnected from ", address_text_, ": ",
                           cause.what());
    } else {
      error_ = base::error(cause.code(), "no connection with ", address_text_, ": ", cause.what());
    }
    if (was_ready_ && parameters.control_page) {
      parameters.control_page->signal_cut_off();
    }
    closed_.set();
  }
  node_->log(
      cause.code() == ErrorCode::disconnected || node_->closing() ? LogLevel::info : LogLevel::warn,
      error_->what());
  traffic_->stop(*error_);
  for (unsigned lane = 0; lane < limit::lanes; ++lane) {
    // Posting makes the link advance, and it then sees that the session has closed.
    post_to_link(lane, [](Link&) {});
  }
  node_->forget(*this);
  settled_.set();
}

void Session::await_peers_copies() const {
  if (local_peer() != nullptr && closed()) {
    local_peer()->await_copies(closed_at_ + copy_timeout);
  }
}

void Session::set_link(unsigned lane, Link* link) {
  links_.at(lane) = link;
  if (link != nullptr) {
    linked_lanes_ |= 1U << lane;
  }
}

bool Session::with_link(unsigned lane, const std::function<void(Link&)>& action) {
  Worker& worker = node_->worker(lane);
  {
    const Worker::Lock lock(worker);
    Link* found = link(lane);
    if (found == nullptr) {
      return false;
    }
    worker.set_now(base::Clock::now());
    run_on(*found, action);
    worker.advance(*found);
  }
  worker.wake_if_asleep();
  return true;
}

// NOLINTNEXTLINE(bugprone-exception-escape): a session is always owned by a shared_ptr.
void Session::post_to_link(unsigned lane, std::function<void(Link&)> action) noexcept {
  if ((linked_lanes_ >> lane & 1U) == 0 || node_->inherited()) {
    return;
  }
  node_->worker(lane).post([self = shared_from_this(), lane, action = std::move(action)] {
    if (Link* found = self->link(lane)) {
      run_on(*found, action);
      found->worker().activate(*found);
    }
  });
}

void Session::on_link_ready(Link& link) {
  ++ready_lanes_;
  if (link.lane() != 0) {
    return;
  }
  registrar_ = link.endpoint().registrar();
  {
    const std::lock_guard lock(mutex_);
    if (cause_) {
      throw Error(*cause_);
    }
    was_ready_ = true;
  }
  node_->log(LogLevel::info, "connected with ", address_text_, " over ", parameters.provider,
             local_peer() != nullptr ? ", with the local path" : "");
  link.worker().tick_by(link.worker().now() + node_->settings().peer_timeout / 8);
  if (!dialer_) {
    node_->announce(shared_from_this());
  }
  settled_.set();
}

void Session::put_local_path_result(base::Writer& out) const {
  out.flag(local_peer() != nullptr);
  put_reason(out,
             local_peer() != nullptr ? local_peer()->no_read_reason() : parameters.no_local_reason);
}

void Session::take_local_path_result(base::Reader& in) {
  const bool agrees = in.flag();
  base::Reason fallback_reason = get_reason(in, "at the peer, ");
  if (parameters.control_page) {
    parameters.control_page->close_descriptor();
  }
  if (agrees) {
    parameters.no_peer_read_reason = std::move(fallback_reason);
    return;
  }
  parameters.local_peer.reset();
  if (!parameters.no_local_reason) {
    parameters.no_local_reason = std::move(fallback_reason);
  }
}

void Session::open_lanes() {
  if (parameters.lanes == 1 || lanes_opened_.load(std::memory_order_relaxed) ||
      lanes_opened_.exchange(true)) {
    return;
  }
  if (!dialer_) {
    post_to_link(0, [](Link& link) { link.send(Message::want_lanes); });
    return;
  }
  for (unsigned lane = 1; lane < parameters.lanes; ++lane) {
    const auto attempt = [self = shared_from_this(), lane](auto step) {
      try {
        step(self);
      } catch (...) {
        self->on_lane_failed(lane, base::current_error());
      }
    };
    const auto dial = [lane](const std::shared_ptr<Session>& self) {
      start_dialing(self->node().worker(lane), self, base::start_connecting(self->address_), {});
    };
    attempt([&](const auto&) { node_->worker(lane).post([=] { attempt(dial); }); });
  }
}

void Session::activate_other_lanes() {
  for (unsigned lane = 1; lane < parameters.lanes; ++lane) {
    if ((linked_lanes_ >> lane & 1U) != 0) {
      node_->worker(lane).activate_all();
    }
  }
}

void Session::on_lane_failed(unsigned lane, const Error& why) noexcept {
  const base::Reason reason = base::reason("lane ", lane, " did not open: ", why.what());
  node_->log(LogLevel::warn, "with ", address_text_, ", ", *reason);
  const std::lock_guard lock(mutex_);
  lane_failure_ = reason;
}

base::Reason Session::lane_failure() const {
  const std::lock_guard lock(mutex_);
  return lane_failure_;
}

void Session::ask(const std::shared_ptr<Call>& call, base::Time deadline,
                  const std::function<void(Link&)>& question) {
  node_->require_own_process();
  if (!with_link(0, question)) {
    throw Error(error());
  }
  if (!node_->worker(0).wait(call->answered, deadline)) {
    base::fail(ErrorCode::timed_out, address_text_, " did not answer within ",
               base::in_seconds(node_->settings().timeout));
  }
  if (call->error) {
    throw Error(*call->error);
  }
}

std::vector<std::shared_ptr<Remote>> Session::open(const std::shared_ptr<Session>& self,
                                                   std::vector<Descriptor> wanted) {
  std::vector<std::shared_ptr<Remote>> remotes;
  remotes.reserve(wanted.size());
  for (Descriptor& descriptor : wanted) {
    remotes.push_back(std::make_shared<Remote>(self, std::move(descriptor)));
  }
  const base::Time deadline = base::after(self->node_->settings().timeout);
  for (std::span rest(remotes); !rest.empty();) {
    const auto part = rest.first(std::min(rest.size(), limit::regions_per_message));
    const auto call = std::make_shared<Call>();
    self->ask(call, deadline, [&](Link& link) { link.imports().open(part, call); });
    rest = rest.subspan(part.size());
  }
  return remotes;
}

std::uint64_t Session::apply(const Remote& remote, const Atomic& atomic) {
  const auto call = std::make_shared<Call>();
  ask(call, base::after(node_->settings().timeout),
      [&](Link& link) { link.imports().apply(remote.handle, atomic, call); });
  return call->old_value;
}

std::vector<Descriptor> Session::list() {
  const base::Time deadline = base::after(node_->settings().timeout);
  std::vector<Descriptor> all;
  while (all.size() <= limit::regions) {
    const auto call = std::make_shared<Call>();
    ask(call, deadline, [&](Link& link) {
      link.imports().list_after(all.empty() ? std::string_view() : all.back().name, call);
    });
    std::move(call->listed.begin(), call->listed.end(), std::back_inserter(all));
    if (call->listed.size() < limit::regions_per_message) {
      break;
    }
  }
  return all;
}

}  // namespace yonder::peer

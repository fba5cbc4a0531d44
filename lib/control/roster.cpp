#include "control/roster.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "control/heartbeat.hpp"

namespace yonder::control {

/// Runs one session's heartbeat and deadlines.
class Roster::Monitor final : public base::Task {
 public:
  Monitor(Roster& roster, std::shared_ptr<Session> session)
      : Task(session->node().reactor()),
        roster_(roster),
        session_(std::move(session)),
        heartbeat_(session_->node().settings().peer_timeout) {}

 private:
  base::Activity advance() override {
    if (session_->closed() && (session_->writer().endpoints == 0 || session_->node().closing())) {
      roster_.remove(session_);
      retire();
    } else if (session_->closed()) {
      reactor().tick_by(reactor().now() + std::chrono::milliseconds(5));
    }
    return {};
  }

  base::Time on_tick(base::Time now) override {
    if (session_->closed()) {
      activate();
      return base::Time::max();
    }
    if (session_->ready()) {
      check_liveness(now);
    }
    return std::min(session_->enforce_deadlines(now), now + heartbeat_.interval());
  }

  void check_liveness(base::Time now) {
    const wire::Channel& channel = session_->channel();
    switch (heartbeat_.check(now, channel.last_heard(), [&] { return channel.health(); })) {
      case Heartbeat::Verdict::ping:
        return session_->send(wire::Ping());
      case Heartbeat::Verdict::give_up:
        base::fail(ErrorCode::disconnected, "no sign of life for ",
                   base::in_seconds(session_->node().settings().peer_timeout),
                   "; the peer is frozen or the network is down (see the option peer_timeout)");
      case Heartbeat::Verdict::wait:
        return;
    }
  }

  void fail(const Error& why) noexcept override { session_->close(why); }

  Roster& roster_;
  const std::shared_ptr<Session> session_;
  Heartbeat heartbeat_;
};

void Roster::add(const std::shared_ptr<Session>& session) {
  const auto is_open = [](const auto& entry) { return !entry.first->closed(); };
  if (sessions_.size() >= wire::limit::peers &&
      static_cast<std::size_t>(std::ranges::count_if(sessions_, is_open)) >= wire::limit::peers) {
    base::fail(ErrorCode::limit_exceeded, "a context has at most ", wire::limit::peers, " peers");
  }
  sessions_.emplace(session, base::Secret());
  const auto monitor = std::make_shared<Monitor>(*this, session);
  session->add_watcher(monitor);
  session->node().reactor().adopt(monitor);
}

void Roster::make_joinable(const std::shared_ptr<Session>& session, const base::Secret& secret) {
  sessions_.at(session) = secret;
  joinable_.emplace(secret, session);
}

std::shared_ptr<Session> Roster::find_joinable(const base::Secret& secret) const {
  const auto found = joinable_.find(secret);
  return found == joinable_.end() || found->second->closed() ? nullptr : found->second;
}

void Roster::remove(const std::shared_ptr<Session>& session) {
  joinable_.erase(sessions_.at(session));
  sessions_.erase(session);
}

}  // namespace yonder::control

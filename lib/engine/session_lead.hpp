#pragma once

#include "control/controller.hpp"
#include "engine/calls.hpp"
#include "engine/notifier.hpp"

namespace yonder::engine {

/// What the first lane does for its whole session: it sends the calls and the notifications, asks
/// for write permits, and lets waiting transfers begin.
class SessionLead {
 public:
  SessionLead(path::Link& link, Scheduler& scheduler, Calls& calls, control::Controller& controller,
              Inbox& inbox, std::function<void(Job&)> prepare)
      : link_(link),
        scheduler_(scheduler),
        calls_(calls),
        controller_(controller),
        prepare_(std::move(prepare)),
        notifier_(link, inbox, scheduler) {}

  /// Returns false if the message is not one of its own.
  bool on_message(wire::Type type, base::Reader& in);
  /// Says that something has happened for which a transfer may have been waiting.
  void on_news() { has_news_ = true; }

  /// Call these before and after the lane's steps advance. While `may_ask` is false, the session's
  /// own interrupted writes may still land.
  base::Activity begin_round();
  void end_round(bool may_ask);

  [[nodiscard]] bool is_stuck() const { return notifier_.is_stuck(); }
  void stop() noexcept { notifier_.stop(); }

 private:
  Scheduler::Readiness readiness_of(Job& job);

  path::Link& link_;
  Scheduler& scheduler_;
  Calls& calls_;
  control::Controller& controller_;
  const std::function<void(Job&)> prepare_;  ///< This can block.
  Notifier notifier_;
  std::vector<base::Secret> given_up_;  ///< What the unanswered request for a permit named.
  bool has_news_ = false;
};

}  // namespace yonder::engine

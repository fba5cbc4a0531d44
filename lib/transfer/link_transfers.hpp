#pragma once

#include <optional>

#include "peer/traffic.hpp"
#include "transfer/initiator.hpp"
#include "transfer/notifier.hpp"
#include "transfer/responder.hpp"

namespace yonder::transfer {

/// Runs the transfers on one link: those that this side starts, and those that it serves.
class LinkTransfers final : public peer::LinkTraffic {
 public:
  LinkTransfers(peer::Link& link, Engine& engine, Scheduler& scheduler)
      : scheduler_(scheduler),
        initiator_(link, engine.initiator_staging(link.lane()), scheduler),
        responder_(link, engine.responder_staging(link.lane())) {
    if (link.lane() == 0) {
      notifier_.emplace(link, engine.inbox(), scheduler);
    }
  }

  void on_message(peer::Message type, base::Reader& in) override {
    using peer::Message;
    if (notifier_ && type >= Message::notify && type <= Message::room) {
      return notifier_->on_message(type, in);
    }
    in.require(type >= Message::fetch && type <= Message::failed, "its type is unknown");
    if (type == Message::lease || type == Message::done || type == Message::failed) {
      initiator_.on_answer(type, in);
    } else {
      responder_.on_request(type, in);
    }
  }

  peer::Activity advance() override {
    peer::Activity activity = responder_.advance();
    if (notifier_) {
      activity |= scheduler_.poll_stream_events();
    }
    activity |= initiator_.advance();
    if (notifier_) {
      notifier_->advance();
    }
    return activity;
  }

  base::Time on_tick(base::Time now) override {
    const base::Time next = std::min(responder_.on_tick(now), initiator_.on_tick(now));
    return notifier_ ? std::min(next, scheduler_.enforce_deadlines(now)) : next;
  }

  [[nodiscard]] std::uint64_t steps_started() const override { return initiator_.steps_started(); }
  [[nodiscard]] bool has_finished_first(std::uint64_t steps) const override {
    return initiator_.has_finished_first(steps);
  }
  void finish_copies() override { responder_.finish_copies(); }

  void stop(const Error& why) noexcept override {
    responder_.stop();
    initiator_.stop(why);
    if (notifier_) {
      notifier_->stop(why);
    }
  }

 private:
  Scheduler& scheduler_;
  Initiator initiator_;
  Responder responder_;
  /// Only the first lane has a notifier. That lane also polls the scheduler's events and deadlines.
  std::optional<Notifier> notifier_;
};

}  // namespace yonder::transfer

#pragma once

#include <optional>

#include "peer/traffic.hpp"
#include "transfer/courier.hpp"
#include "transfer/initiator.hpp"
#include "transfer/responder.hpp"

namespace yonder::transfer {

/// Both directions of traffic on one link.
class Lane final : public peer::LinkTraffic {
 public:
  Lane(peer::Link& link, Engine& engine, Scheduler& scheduler)
      : scheduler_(scheduler),
        initiator_(link, engine.starting(link.lane()), scheduler),
        responder_(link, engine.serving(link.lane())) {
    if (link.lane() == 0) {
      courier_.emplace(link, engine.inbox(), scheduler);
    }
  }

  void on_message(peer::Message type, base::Reader& in) override {
    using peer::Message;
    if (courier_ && type >= Message::notify && type <= Message::room) {
      return courier_->on_message(type, in);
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
    if (courier_) {
      activity |= scheduler_.poll_milestones();
    }
    activity |= initiator_.advance();
    if (courier_) {
      courier_->advance();
    }
    return activity;
  }

  base::Time on_tick(base::Time now) override {
    const base::Time next = std::min(responder_.on_tick(now), initiator_.on_tick(now));
    return courier_ ? std::min(next, scheduler_.enforce_deadlines(now)) : next;
  }

  [[nodiscard]] std::uint64_t steps_started() const override { return initiator_.steps_started(); }
  [[nodiscard]] bool has_finished_first(std::uint64_t steps) const override {
    return initiator_.has_finished_first(steps);
  }
  void finish_copies() override { responder_.finish_copies(); }

  void stop(const Error& why) noexcept override {
    responder_.stop();
    initiator_.stop(why);
    if (courier_) {
      courier_->stop(why);
    }
  }

 private:
  Scheduler& scheduler_;
  Initiator initiator_;
  Responder responder_;
  std::optional<Courier> courier_;  ///< On the first lane, which also keeps time for the scheduler.
};

}  // namespace yonder::transfer

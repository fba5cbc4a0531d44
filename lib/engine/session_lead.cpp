#include "engine/session_lead.hpp"

namespace yonder::engine {

bool SessionLead::on_message(wire::Type type, base::Reader& in) {
  control::Session& session = link_.session;
  if (type >= wire::Type::notify && type <= wire::Type::room) {
    notifier_.on_message(type, in);
  } else if (type == wire::Type::ask_permit && link_.terms.has(wire::permits)) {
    in.require(!session.writer().awaits_permit.exchange(true), "it asks for two permits at once");
    controller_.ask_permit(session.shared_from_this(), wire::decode<wire::AskPermit>(in).given_up);
  } else if (type == wire::Type::permit) {
    in.require(session.permit().is_asking(), "it gives a permit that was not asked for");
    const auto permit = wire::decode<wire::Permit>(in);
    session.permit().on_granted(permit.partial, permit.stamp.value);
    session.node().forget_given_up(std::exchange(given_up_, {}));
    has_news_ = true;
  } else if (type == wire::Type::tally) {
    // A later release may have more routes.
    if (const auto tally = wire::decode<wire::Tally>(in);
        tally.route < control::all_routes.size()) {
      session.node().statistics().reported.add(static_cast<Route>(tally.route), tally.write,
                                               tally.transfers, tally.bytes);
    }
  } else {
    return false;
  }
  return true;
}

base::Activity SessionLead::begin_round() {
  calls_.send(link_.imports);
  if (std::exchange(has_news_, false)) {
    scheduler_.recheck();
  }
  if (!scheduler_.has_jobs_to_admit()) {
    return {};
  }
  return scheduler_.admit([this](Job& job) { return readiness_of(job); });
}

void SessionLead::end_round(bool may_ask) {
  notifier_.advance();
  if (may_ask && link_.session.permit().begin_asking()) {
    given_up_ = link_.session.node().given_up(link_.terms.peer_identity);
    link_.channel.send(wire::AskPermit{given_up_});
  }
}

Scheduler::Readiness SessionLead::readiness_of(Job& job) {
  using Readiness = Scheduler::Readiness;
  const bool needs_permit = job.write && job.layout.bytes > 0;
  if (job.is_early) {
    if (!job.remotes.empty() && !job.remotes.front()->is_settled()) {
      return Readiness::blocked;
    }
    job.check_regions();
    job.check_notification(&link_.terms);
    job.is_early = false;
    if (job.layout.bytes > 0) {
      link_.task.offload(
          this, [this, &job] { prepare_(job); },
          [this, &job](const Error* failure) { scheduler_.resume(job, failure); });
      return Readiness::held;
    }
  }
  // The permit is asked for first, so that it is there when the stream is.
  const bool is_permitted = !needs_permit || link_.session.permit().covers(job.started);
  if (job.stream_event) {
    const base::Gate::Pass pass(&memory::driver_gate());
    if (!pass || !job.stream_event->reached()) {
      return Readiness::polled;
    }
    job.stream_event.reset();
  }
  return is_permitted ? Readiness::ready : Readiness::blocked;
}

}  // namespace yonder::engine

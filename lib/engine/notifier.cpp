#include "engine/notifier.hpp"

#include <algorithm>
#include <utility>

namespace yonder::engine {
namespace {

constexpr std::size_t most_unanswered = 64;
/// Heartbeats and steps' requests share the channel, and must not queue behind much more than this.
constexpr std::size_t most_unanswered_bytes = wire::limit::notification_bytes;

}  // namespace

void Notifier::on_message(wire::Type type, base::Reader& in) {
  if (type == wire::Type::notify) {
    return on_notify(wire::decode<wire::Notify>(in));
  }
  if (type == wire::Type::room) {
    has_room_ = true;
    return;
  }
  in.require(!unanswered_.empty(), "it answers a notification that was not sent");
  const bool accepted = wire::decode<wire::Notified>(in).accepted;
  Job& job = *unanswered_.front();
  unanswered_.pop_front();
  unanswered_bytes_ -= job.notification->size();
  if (accepted) {
    link_.session.node().statistics().notifications_sent.add();
  } else {
    sending_ = Sending::turned_away;
    scheduler_.note_full_inbox(true);
  }
  scheduler_.report_notification(job, accepted, link_.now());
}

void Notifier::on_notify(const wire::Notify& notify) {
  base::require_of_peer(notify.message.size() <= wire::limit::notification_bytes,
                        "the notification is over a limit");
  turning_away_ = (turning_away_ && !notify.resumes) ||
                  !inbox_.deliver(link_.session.shared_from_this(), notify.message);
  link_.session.node().statistics().notifications_received.add(turning_away_ ? 0 : 1);
  link_.channel.send(wire::Notified{!turning_away_});
}

void Notifier::advance() {
  if (sending_ == Sending::turned_away && unanswered_.empty() && std::exchange(has_room_, false)) {
    sending_ = Sending::resuming;
    scheduler_.note_full_inbox(false);
  }
  while (sending_ != Sending::turned_away && unanswered_.size() < most_unanswered &&
         unanswered_bytes_ < most_unanswered_bytes) {
    Job* const job = scheduler_.take_notification();
    if (job == nullptr) {
      break;
    }
    unanswered_.push_back(job);
    unanswered_bytes_ += job->notification->size();
    const bool resumes = std::exchange(sending_, Sending::freely) == Sending::resuming;
    link_.channel.send(wire::Notify{resumes, *job->notification});
  }
}

bool Notifier::is_stuck() const {
  return std::ranges::any_of(unanswered_, [](const Job* job) { return job->overdue.load(); });
}

// NOLINTNEXTLINE(bugprone-exception-escape): a session is always owned by a shared_ptr.
void Notifier::stop() noexcept {
  inbox_.forget(link_.session.shared_from_this());
  for (Job* job : std::exchange(unanswered_, {})) {
    scheduler_.report_notification(*job, false, link_.now());
  }
}

}  // namespace yonder::engine

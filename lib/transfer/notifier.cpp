#include "transfer/notifier.hpp"

#include <utility>

#include "peer/session.hpp"

namespace yonder::transfer {
namespace {

using peer::Message;

constexpr std::size_t most_unanswered = 64;

}  // namespace

void Notifier::on_message(Message type, base::Reader& in) {
  if (type == Message::notify) {
    return on_notify(in);
  }
  if (type == Message::room) {
    has_room_ = true;
    return;
  }
  in.require(!unanswered_.empty(), "it answers a notification that was not sent");
  const bool accepted = in.flag();
  Job& job = *unanswered_.front();
  unanswered_.pop_front();
  if (!accepted) {
    sending_ = Sending::turned_away;
  }
  scheduler_.report_notification(job, accepted, link_.worker().now(), nullptr);
}

void Notifier::on_notify(base::Reader& in) {
  const bool resumes = in.flag();
  const std::string_view message = in.text();
  in.require(message.size() <= peer::limit::notification_bytes, "the notification is over a limit");
  turning_away_ = (turning_away_ && !resumes) || !inbox_.deliver(link_.session(), message);
  link_.send(Message::notified).flag(!turning_away_);
}

void Notifier::advance() {
  if (sending_ == Sending::turned_away && unanswered_.empty() && std::exchange(has_room_, false)) {
    sending_ = Sending::resuming;
  }
  while (sending_ != Sending::turned_away && unanswered_.size() < most_unanswered) {
    Job* const job = scheduler_.take_notification();
    if (job == nullptr) {
      break;
    }
    unanswered_.push_back(job);
    const bool resumes = std::exchange(sending_, Sending::freely) == Sending::resuming;
    link_.send(Message::notify).flag(resumes).text(job->notification);
  }
}

void Notifier::stop(const Error& why) noexcept {
  inbox_.forget(link_.session());
  for (Job* job : unanswered_) {
    scheduler_.report_notification(*job, false, link_.worker().now(), &why);
  }
  unanswered_.clear();
}

}  // namespace yonder::transfer

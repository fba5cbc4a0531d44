#pragma once

#include <deque>

#include "peer/link.hpp"
#include "transfer/inbox.hpp"
#include "transfer/scheduler.hpp"

namespace yonder::transfer {

/// Sends and receives notifications on the first lane.
///
/// A receiver whose inbox is full rejects a notification and all that follow it, until the sender
/// resumes with the first rejected one. This keeps them in order, and leaves nothing in flight
/// while the sender waits.
class Notifier {
 public:
  Notifier(peer::Link& link, Inbox& inbox, Scheduler& scheduler)
      : link_(link), inbox_(inbox), scheduler_(scheduler) {}

  void on_message(peer::Message type, base::Reader& in);
  void advance();
  void stop(const Error& why) noexcept;

 private:
  enum class Sending : std::uint8_t { freely, turned_away, resuming };

  void on_notify(base::Reader& in);

  peer::Link& link_;
  Inbox& inbox_;
  Scheduler& scheduler_;

  std::deque<Job*> unanswered_;
  Sending sending_ = Sending::freely;
  bool has_room_ = false;
  bool turning_away_ = false;
};

}  // namespace yonder::transfer

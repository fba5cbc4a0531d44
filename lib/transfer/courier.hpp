#pragma once

#include <deque>

#include "peer/link.hpp"
#include "transfer/inbox.hpp"
#include "transfer/scheduler.hpp"

namespace yonder::transfer {

/// Carries notifications on the first lane, in both directions.
///
/// A receiver whose inbox is full turns one away, and all that follow, until the sender resumes
/// with the first of them. So they stay in order, and nothing is in flight while the sender waits.
class Courier {
 public:
  Courier(peer::Link& link, Inbox& inbox, Scheduler& scheduler)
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

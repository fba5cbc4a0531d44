#pragma once

#include <deque>

#include "engine/inbox.hpp"
#include "engine/scheduler.hpp"

namespace yonder::engine {

/// Sends and receives notifications on the first lane.
///
/// A receiver whose inbox is full rejects a notification and all that follow it, until the sender
/// resumes with the first rejected one. This keeps them in order, and leaves nothing in flight
/// while the sender waits.
class Notifier {
 public:
  Notifier(path::Link& link, Inbox& inbox, Scheduler& scheduler)
      : link_(link), inbox_(inbox), scheduler_(scheduler) {}

  void on_message(wire::Type type, base::Reader& in);
  void advance();
  /// Whether an overdue transfer waits for the peer to answer its notification.
  [[nodiscard]] bool is_stuck() const;
  /// Call this once the scheduler has stopped.
  void stop() noexcept;

 private:
  enum class Sending : std::uint8_t { freely, turned_away, resuming };

  void on_notify(const wire::Notify& notify);

  path::Link& link_;
  Inbox& inbox_;
  Scheduler& scheduler_;

  std::deque<Job*> unanswered_;
  std::size_t unanswered_bytes_ = 0;
  Sending sending_ = Sending::freely;
  bool has_room_ = false;
  bool turning_away_ = false;
};

}  // namespace yonder::engine

#pragma once

#include <deque>
#include <vector>

#include "engine/scheduler.hpp"
#include "engine/worker.hpp"

namespace yonder::engine {

/// Runs this side's steps on one lane, and keeps a window of them under way.
class Initiator final : private Scheduler::Taker {
 public:
  Initiator(path::Link& link, Worker& worker, Scheduler& scheduler);

  base::Activity advance();
  void on_answer(wire::Type type, base::Reader& in);

  /// Whether an overdue transfer has a step that only the peer can finish.
  [[nodiscard]] bool is_stuck() const { return stuck_; }
  [[nodiscard]] bool touches_revoked() const;
  /// Returns whether a step has succeeded since the last call.
  bool take_progress() { return std::exchange(has_progressed_, false); }
  [[nodiscard]] bool is_writing() const;

  /// Returns whether none of its copies is running any more.
  bool finish_copies();
  /// Ends all steps, once the endpoint has closed and finish_copies() is true. Reads go back to the
  /// scheduler. Writes are held, because their bytes may still land.
  void interrupt() noexcept;
  /// Gives the held writes back to the scheduler: all, or those whose transfer has failed.
  void release_writes(bool all) noexcept;
  [[nodiscard]] bool holds_writes() const { return !held_writes_.empty(); }

 private:
  struct Entry {
    Entry(path::Link& link, std::uint32_t id) : step(link, id) {}

    path::Step step;
    /// Its job is null once it has been reported, while the step may still await an answer.
    Assignment assignment;
    base::Time started;
    /// Earlier steps of its job, whose last stages it runs for them.
    std::vector<Assignment> merged;
    std::uint64_t merged_bytes = 0;
    /// Its bytes have moved, and it waits for other steps to merge into it.
    bool collects = false;
    bool is_in_window = false;
  };

  bool can_cut(Job& job) override;
  path::Choice cut(Job& job, const path::Outlook& outlook) override;

  [[nodiscard]] Scheduler::Capacity capacity() const;
  Entry& start(Assignment assignment);
  /// Returns whether the step is over.
  bool advance(Entry& entry, base::Activity& activity);
  /// Returns whether the step has merged into another, and is over.
  bool merge(Entry& entry);
  /// Whether more steps are about to merge into this one.
  [[nodiscard]] bool expects_more(const Entry& collector) const;
  void leave_window(Entry& entry);
  void report(Entry& entry) noexcept;
  void recycle(Entry& entry) noexcept;
  void adapt_step_size(Duration step_time);

  path::Link& link_;
  Worker& worker_;
  Scheduler& scheduler_;
  const std::uint64_t window_bytes_;

  std::deque<Entry> entries_;  ///< A step's id is its index.
  std::vector<Entry*> idle_;
  std::vector<Entry*> running_;  ///< Oldest first.
  std::vector<Assignment> held_writes_;
  std::uint64_t step_bytes_;
  std::size_t bulk_steps_ = 0;
  std::uint64_t bulk_bytes_ = 0;
  std::size_t collectors_ = 0;
  std::size_t slots_claimed_ = 0;
  bool lacks_slot_ = false;
  bool stuck_ = false;
  bool has_progressed_ = false;
};

}  // namespace yonder::engine

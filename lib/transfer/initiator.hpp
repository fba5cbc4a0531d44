#pragma once

#include <deque>
#include <vector>

#include "peer/link.hpp"
#include "transfer/step.hpp"

namespace yonder::transfer {

/// Runs this side's steps on one link, and keeps a window of them under way.
class Initiator {
 public:
  Initiator(peer::Link& link, StagingArea& staging, Scheduler& scheduler);

  peer::Activity advance();
  void on_answer(peer::Message type, base::Reader& in);
  base::Time on_tick(base::Time now) { return mappings_.expire(now); }
  void stop(const Error& why) noexcept;

  [[nodiscard]] std::uint64_t steps_started() const { return started_; }
  [[nodiscard]] bool has_finished_first(std::uint64_t steps) const {
    return running_.empty() || running_.front()->number() >= steps;
  }

 private:
  [[nodiscard]] Credits credits() const;
  Step& start(Assignment assignment);
  /// Returns whether the step is over.
  bool advance(Step& step, peer::Activity& activity);
  void finish(Step& step, const Error* interruption) noexcept;

  peer::Link& link_;
  StagingArea& staging_;
  Scheduler& scheduler_;
  const Slicer slicer_;
  const std::uint64_t window_bytes_;

  MappingCache mappings_;
  std::deque<Step> steps_;  ///< A step's id is its index.
  std::vector<Step*> idle_;
  std::vector<Step*> running_;  ///< Oldest first.
  std::uint64_t started_ = 0;
  std::size_t bulk_steps_ = 0;
  std::uint64_t bulk_bytes_ = 0;
  std::size_t slots_held_ = 0;
  bool lacks_slot_ = false;
};

}  // namespace yonder::transfer

#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <optional>
#include <vector>

#include "base/clock.hpp"
#include "base/mutex.hpp"
#include "base/reason.hpp"
#include "control/terms.hpp"

namespace yonder::control {

/// A bit for each lane of a session.
using LaneMask = std::uint64_t;

constexpr LaneMask lane_bit(unsigned index) { return LaneMask{1} << index; }
constexpr unsigned lowest_lane(LaneMask lanes) {
  return static_cast<unsigned>(std::countr_zero(lanes));
}
template <typename Visit>
void for_each_lane(LaneMask lanes, Visit visit) {
  for (; lanes != 0; lanes &= lanes - 1) {
    visit(lowest_lane(lanes));
  }
}

/// Which NICs each lane of a session joins, and which lanes can carry bytes. Thread-safe.
///
/// The lanes that the handshake agreed on join rails of equal number. Two GPUs can be nearest to
/// other pairs of NICs, and either side may add cross lanes for those.
class LaneMap {
 public:
  /// Call this before any but the functions that note a lane's state.
  void set_up(const Terms& terms, bool is_dialer) EXCLUDES(mutex_);

  [[nodiscard]] LaneMask agreed() const { return agreed_; }
  [[nodiscard]] bool has_several_nics() const { return several_nics_; }
  /// Returns the lanes for a transfer from or to a device at `bus_path`, which must never be freed.
  /// The peer has said which of its NICs are nearest to its end.
  LaneMask nearest(const std::string& bus_path, fabric::NicMask theirs) EXCLUDES(mutex_);
  [[nodiscard]] wire::WantedLane describe(unsigned index) const EXCLUDES(mutex_);
  /// Takes note of a lane that the peer has chosen. Returns false if there can be no such lane.
  bool learn(const wire::WantedLane& lane) EXCLUDES(mutex_);
  /// Returns the number of this side's rail.
  [[nodiscard]] unsigned rail_of(unsigned index) const EXCLUDES(mutex_);

  /// Returns the lanes that may take the steps of a transfer that wants these. Some may have yet to
  /// open.
  [[nodiscard]] LaneMask eligible(LaneMask wanted) const {
    const LaneMask up = ~down_.load(std::memory_order_relaxed);
    return (wanted & up) != 0 ? wanted & up : (agreed_ & up) != 0 ? agreed_ & up : wanted;
  }
  [[nodiscard]] LaneMask open() const { return open_.load(std::memory_order_relaxed); }
  [[nodiscard]] LaneMask down() const { return down_.load(std::memory_order_relaxed); }
  /// Returns why one of these lanes is down, or null if none is.
  [[nodiscard]] base::Reason why_down(LaneMask lanes) const EXCLUDES(mutex_);
  /// Returns since when all agreed lanes have been down, if they are.
  [[nodiscard]] std::optional<base::Time> all_down_since() const EXCLUDES(mutex_);

  /// Returns those of the lanes that nobody has asked for before.
  LaneMask ask(LaneMask lanes) {
    return (lanes & ~asked_.load(std::memory_order_relaxed)) == 0 ? 0
                                                                  : lanes & ~asked_.fetch_or(lanes);
  }
  /// Returns the lanes that were asked for, and have neither been open nor failed.
  [[nodiscard]] LaneMask unheard_of() const { return asked_ & ~heard_of_; }
  /// Returns false if the peer has opened that lane before.
  bool claim(unsigned index);
  // These two return whether the lane's being down has changed.
  bool on_open(unsigned index) EXCLUDES(mutex_);
  bool on_down(unsigned index, base::Reason why) EXCLUDES(mutex_);
  void on_closing(unsigned index) { open_ &= ~lane_bit(index); }

 private:
  struct NicPair {
    unsigned ours = 0;
    unsigned theirs = 0;
    bool operator==(const NicPair&) const = default;
  };
  struct Nearest {
    const std::string* bus_path;
    fabric::NicMask theirs;
    LaneMask lanes;
  };

  /// Returns the lanes that join the two, and adds one if there is none and there is room.
  LaneMask joining(NicPair pair) REQUIRES(mutex_);

  const Terms* terms_ = nullptr;
  bool is_dialer_ = false;
  bool several_nics_ = false;
  LaneMask agreed_ = 1;

  std::atomic<LaneMask> asked_ = 1;
  std::atomic<LaneMask> claimed_ = 1;
  std::atomic<LaneMask> heard_of_ = 0;
  std::atomic<LaneMask> open_ = 0;
  std::atomic<LaneMask> down_ = 0;

  mutable base::Mutex mutex_;
  LaneMask known_ GUARDED_BY(mutex_) = 0;
  std::array<NicPair, wire::limit::lane_numbers> pairs_ GUARDED_BY(mutex_);
  std::array<base::Reason, wire::limit::lane_numbers> reasons_ GUARDED_BY(mutex_);
  std::vector<Nearest> nearest_ GUARDED_BY(mutex_);
  base::Time last_went_down_ GUARDED_BY(mutex_);
};

}  // namespace yonder::control

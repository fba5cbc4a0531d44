#include "control/lane_map.hpp"

#include <algorithm>

namespace yonder::control {
namespace {

/// Each side numbers its own cross lanes, so that the two never pick the same number.
constexpr LaneMask cross_lanes_of(bool dialer) { return LaneMask{0xffff} << (dialer ? 32 : 48); }
static_assert(wire::limit::lanes == 32 && wire::limit::lane_numbers == 64);

/// A peer could otherwise make the list grow without end.
constexpr std::size_t remembered_ends = 256;

}  // namespace

void LaneMap::set_up(const Terms& terms, bool is_dialer) {
  terms_ = &terms;
  is_dialer_ = is_dialer;
  several_nics_ = terms.has_several_nics();
  agreed_ = lane_bit(terms.lanes) - 1;
  const base::Lock lock(mutex_);
  known_ = agreed_;
  for (unsigned index = 0; index < terms.lanes; ++index) {
    const unsigned rail = terms.rail_of(index);
    pairs_.at(index) = {rail % terms.own_nics(), rail % terms.peer_nics};
  }
}

LaneMask LaneMap::nearest(const std::string& bus_path, fabric::NicMask theirs) {
  const base::Lock lock(mutex_);
  for (const Nearest& known : nearest_) {
    if (known.bus_path == &bus_path && known.theirs == theirs) {
      return known.lanes;
    }
  }
  LaneMask lanes = 0;
  if (const fabric::NicMask ours = fabric::nearest_nics(terms_->group.nics(), bus_path);
      (ours | theirs) != 0) {
    auto pairs = fabric::pair_nics(ours, theirs);
    pairs.resize(std::min<std::size_t>(pairs.size(), terms_->lanes));
    for (const auto& [here, there] : pairs) {
      lanes |= joining({here % terms_->own_nics(), there % terms_->peer_nics});
    }
  }
  lanes = lanes != 0 ? lanes : agreed_;
  if (nearest_.size() < remembered_ends) {
    nearest_.push_back({&bus_path, theirs, lanes});
  }
  return lanes;
}

LaneMask LaneMap::joining(NicPair pair) {
  LaneMask lanes = 0;
  for (LaneMask rest = known_; rest != 0; rest &= rest - 1) {
    lanes |= pairs_.at(lowest_lane(rest)) == pair ? lane_bit(lowest_lane(rest)) : 0;
  }
  if (const LaneMask unused = cross_lanes_of(is_dialer_) & ~known_; lanes == 0 && unused != 0) {
    lanes = lane_bit(lowest_lane(unused));
    pairs_.at(lowest_lane(unused)) = pair;
    known_ |= lanes;
  }
  return lanes;
}

wire::WantedLane LaneMap::describe(unsigned index) const {
  const base::Lock lock(mutex_);
  return {static_cast<std::uint8_t>(index), static_cast<std::uint8_t>(pairs_.at(index).ours),
          static_cast<std::uint8_t>(pairs_.at(index).theirs)};
}

bool LaneMap::learn(const wire::WantedLane& lane) {
  if (lane.index >= wire::limit::lane_numbers) {
    return false;
  }
  const base::Lock lock(mutex_);
  if ((known_ & lane_bit(lane.index)) != 0) {
    return true;
  }
  if (!several_nics_ || (cross_lanes_of(!is_dialer_) & lane_bit(lane.index)) == 0 ||
      lane.receiver_nic >= terms_->own_nics() || lane.sender_nic >= terms_->peer_nics) {
    return false;
  }
  pairs_.at(lane.index) = {lane.receiver_nic, lane.sender_nic};
  known_ |= lane_bit(lane.index);
  return true;
}

unsigned LaneMap::rail_of(unsigned index) const {
  const base::Lock lock(mutex_);
  return index < terms_->lanes ? terms_->rail_of(index) : pairs_.at(index).ours;
}

base::Reason LaneMap::why_down(LaneMask lanes) const {
  if ((lanes & down()) == 0) {
    return nullptr;
  }
  const base::Lock lock(mutex_);
  return (lanes & down()) == 0 ? nullptr : reasons_.at(lowest_lane(lanes & down()));
}

std::optional<base::Time> LaneMap::all_down_since() const {
  const base::Lock lock(mutex_);
  return (agreed_ & ~down()) == 0 && open() == 0 ? std::optional(last_went_down_) : std::nullopt;
}

bool LaneMap::claim(unsigned index) {
  asked_ |= lane_bit(index);
  return (claimed_.fetch_or(lane_bit(index)) & lane_bit(index)) == 0;
}

bool LaneMap::on_open(unsigned index) {
  const base::Lock lock(mutex_);
  heard_of_ |= lane_bit(index);
  open_ |= lane_bit(index);
  return (down_.fetch_and(~lane_bit(index)) & lane_bit(index)) != 0;
}

bool LaneMap::on_down(unsigned index, base::Reason why) {
  const base::Lock lock(mutex_);
  heard_of_ |= lane_bit(index);
  if (((down() | open()) & lane_bit(index)) != 0) {
    return false;
  }
  reasons_.at(index) = std::move(why);
  last_went_down_ = base::Clock::now();
  down_ |= lane_bit(index);
  return true;
}

}  // namespace yonder::control

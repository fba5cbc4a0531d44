#include "path/staging_pool.hpp"

#include <algorithm>

#include "base/executor.hpp"

namespace yonder::path {
namespace {

/// A healthy step holds its slot for about a millisecond.
constexpr Duration slow_return = std::chrono::milliseconds(100);
/// Two slots on each lane let its copies and its wire overlap.
constexpr std::size_t least_per_lane = 2;
constexpr std::size_t most_per_lane = 8;

}  // namespace

StagingPool::StagingPool(std::uint64_t slot_size, std::uint64_t budget, unsigned lanes)
    : slot_size_(slot_size),
      full_capacity_(std::max<std::uint64_t>(budget / Slot::footprint(slot_size), 2)),
      first_credit_(least_per_lane * lanes),
      most_credit_(std::max(full_capacity_ / 6, first_credit_)),
      lane_share_(std::min((most_credit_ + lanes - 1) / lanes, most_per_lane)),
      capacity_(full_capacity_) {}

bool StagingPool::may_take(const Account& account) const {
  const std::size_t available = capacity_ - slots_.size() + free_.size();
  return account.held_ < std::min(account.credit_, available) &&
         (account.side_ == Side::owner ||
          account.held_ + held_by_initiators_ < std::max<std::size_t>(capacity_ / 2, 1));
}

void StagingPool::give(Claim& claim, base::Time now) {
  Account& account = claim.account_;
  // The last one used is the one most likely to be in the cache.
  auto chosen = std::find_if(free_.rbegin(), free_.rend(), [&](const FreeSlot& entry) {
    return entry.side == account.side_ && entry.lane == claim.lane_;
  });
  Slot* slot = nullptr;
  if (chosen == free_.rend() && slots_.size() < capacity_) {
    free_.reserve(slots_.size() + 1);
    slot = slots_.emplace_back(std::make_shared<Slot>(slot_size_)).get();
    allocated_ += Slot::footprint(slot_size_);
  } else {
    const auto taken = chosen == free_.rend() ? free_.begin() : std::prev(chosen.base());
    slot = taken->slot;
    free_.erase(taken);
  }
  ++account.held_;
  held_by_initiators_ += account.side_ == Side::initiator ? 1 : 0;
  claim.since_ = now;
  claim.slot_.store(slot, std::memory_order_release);
}

Slot* StagingPool::claim(Claim& claim, base::Time now) {
  if (!std::exchange(claim.made_, true)) {
    Account& account = claim.account_;
    const base::Lock lock(mutex_);
    account.credit_ = account.credit_ == 0 ? first_credit_ : account.credit_;
    // Whoever waits may not take a slot, or it would have got one already.
    if (account.waiting_.empty() && may_take(account)) {
      give(claim, now);
    } else {
      if (account.waiting_.empty()) {
        waiting_.push_back(&account);
      }
      account.waiting_.push_back(&claim);
    }
  }
  return claim.slot();
}

void StagingPool::take_back(Claim& claim) {
  --claim.account_.held_;
  held_by_initiators_ -= claim.account_.side_ == Side::initiator ? 1 : 0;
  claim.slot_ = nullptr;
  claim.made_ = false;
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
void StagingPool::release(Claim& claim, base::Time now) noexcept {
  if (!std::exchange(claim.made_, false)) {
    return;
  }
  Account& account = claim.account_;
  const base::Lock lock(mutex_);
  if (claim.slot() == nullptr) {
    std::erase(account.waiting_, &claim);
    if (account.waiting_.empty()) {
      std::erase(waiting_, &account);
    }
    return;
  }
  account.credit_ = now - claim.since_ < slow_return ? std::min(account.credit_ + 1, most_credit_)
                                                     : (account.credit_ + 1) / 2;
  free_.push_back({claim.slot(), account.side_, claim.lane_});
  take_back(claim);
  serve_waiting(now);
}

void StagingPool::serve_waiting(base::Time now) {
  for (std::size_t turn = 0; turn < waiting_.size();) {
    Account& account = *waiting_[turn];
    if (!may_take(account)) {
      ++turn;
      continue;
    }
    Claim& claim = *account.waiting_.front();
    account.waiting_.erase(account.waiting_.begin());
    waiting_.erase(waiting_.begin() + static_cast<std::ptrdiff_t>(turn));
    if (!account.waiting_.empty()) {
      waiting_.push_back(&account);
    }
    give(claim, now);
    claim.wake_();
  }
}

bool StagingPool::discard(Claim& claim, base::Time now) {
  const base::Lock lock(mutex_);
  const auto found = std::ranges::find(slots_, claim.slot(), &std::shared_ptr<Slot>::get);
  base::release_blocking(this, std::move(*found));
  slots_.erase(found);
  allocated_ -= Slot::footprint(slot_size_);
  const bool others_remain = !slots_.empty();
  capacity_ = others_remain ? slots_.size() : full_capacity_;
  take_back(claim);
  serve_waiting(now);
  return others_remain;
}

void StagingPool::clear() {
  std::vector<std::shared_ptr<Slot>> freeing;
  const base::Lock lock(mutex_);
  freeing.swap(slots_);
  free_.clear();
  allocated_ = 0;
}

bool StagingPool::starves_a_peer() const {
  const base::Lock lock(mutex_);
  return std::ranges::any_of(waiting_, [](const Account* account) { return account->held_ == 0; });
}

std::pair<std::uint64_t, std::size_t> StagingPool::demand() const {
  const base::Lock lock(mutex_);
  std::size_t claims = 0;
  for (const Account* account : waiting_) {
    claims += account->waiting_.size();
  }
  return {(slots_.size() - free_.size()) * Slot::footprint(slot_size_), claims};
}

void StagingPool::note_no_gpu_slots(const memory::Device* device) {
  const base::Lock lock(mutex_);
  without_gpu_slots_.push_back(device);
}

bool StagingPool::has_gpu_slots(const memory::Device* device) const {
  const base::Lock lock(mutex_);
  return std::ranges::count(without_gpu_slots_, device) == 0;
}

}  // namespace yonder::path

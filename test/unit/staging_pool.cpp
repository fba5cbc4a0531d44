#include "path/staging_pool.hpp"

#include <algorithm>
#include <deque>

#include "support/catch.hpp"

namespace yonder::path {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t slot_size = 1 << 20;
constexpr std::size_t slots = 60;

StagingPool pool_for(unsigned lanes) {
  return {slot_size, slots * Slot::footprint(slot_size), lanes};
}

/// A peer that always wants more slots than the pool has.
class Greedy {
 public:
  explicit Greedy(StagingPool& pool, Side side = Side::owner) : pool_(pool), account_(side) {
    while (claims_.size() < 2 * slots) {
      pool_.claim(claims_.emplace_back(account_, 0, [this] { ++wakes; }), now_);
    }
  }
  Greedy(const Greedy&) = delete;
  Greedy& operator=(const Greedy&) = delete;
  ~Greedy() {
    for (StagingPool::Claim& claim : claims_) pool_.release(claim, now_);
  }

  [[nodiscard]] std::size_t held() const {
    return std::ranges::count_if(claims_, [](const auto& claim) { return claim.slot(); });
  }

  /// Returns each slot after that time, and asks again.
  void cycle(Duration holding) {
    now_ += holding;
    std::vector<StagingPool::Claim*> served;
    for (StagingPool::Claim& claim : claims_) {
      if (claim.slot() != nullptr) served.push_back(&claim);
    }
    for (StagingPool::Claim* claim : served) {
      pool_.release(*claim, now_);
      pool_.claim(*claim, now_);
    }
  }

  int wakes = 0;

 private:
  StagingPool& pool_;
  StagingPool::Account account_;
  std::deque<StagingPool::Claim> claims_;
  base::Time now_;
};

TEST_CASE("Peers that return no slot leave a newcomer as many as each of them holds") {
  StagingPool pool = pool_for(4);
  std::deque<Greedy> frozen;
  for (int i = 0; i < 4; ++i) frozen.emplace_back(pool).cycle(1ms);
  Greedy healthy(pool);
  healthy.cycle(1ms);
  CHECK(healthy.held() == frozen.front().held());
  CHECK_FALSE(pool.starves_a_peer());
}

TEST_CASE("Credit grows with quick returns, and shrinks with slow ones") {
  StagingPool pool = pool_for(1);
  Greedy peer(pool);
  CHECK(peer.held() == 2);
  for (int i = 0; i < 5; ++i) peer.cycle(1ms);
  CHECK(peer.held() == slots / 6);
  peer.cycle(1s);
  CHECK(peer.held() == 1);
}

TEST_CASE("The pool stays within its budget, and a returned slot wakes a waiting peer") {
  StagingPool pool = pool_for(1);
  std::deque<Greedy> crowd;
  while (!pool.starves_a_peer()) crowd.emplace_back(pool);
  CHECK(pool.allocated_bytes() == slots * Slot::footprint(slot_size));
  CHECK(crowd.back().held() == 0);
  crowd.pop_front();
  CHECK(crowd.back().held() == 1);
  CHECK(crowd.back().wakes == 1);
}

TEST_CASE("Starting transfers leaves half of the pool for answering") {
  StagingPool pool = pool_for(8);
  std::deque<Greedy> initiators;
  std::size_t held = 0;
  for (int i = 0; i < 40; ++i) held += initiators.emplace_back(pool, Side::initiator).held();
  CHECK(held == slots / 2);
  CHECK(Greedy(pool).held() > 0);
}

}  // namespace
}  // namespace yonder::path

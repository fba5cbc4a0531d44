#include "control/racing_connect.hpp"

#include <cerrno>

namespace yonder::control {
namespace {

constexpr Duration head_start = std::chrono::milliseconds(250);
constexpr Duration recheck_of_older = std::chrono::milliseconds(20);

}  // namespace

std::optional<RacingConnect::Winner> RacingConnect::advance(base::Time now) {
  for (auto attempt = running_.begin(); attempt != running_.end();) {
    try {
      if (base::has_connected(attempt->socket, name_)) {
        return std::move(*attempt);
      }
      ++attempt;
    } catch (const Error& failure) {
      first_failure_ = first_failure_.value_or(failure);
      attempt = running_.erase(attempt);
    }
  }
  while (next_ < addresses_.size() && (running_.empty() || now >= next_start_)) {
    const base::Address& address = addresses_[next_++];
    try {
      running_.push_back({base::start_connecting(address, name_), address});
      next_start_ = now + head_start;
    } catch (const Error& failure) {
      first_failure_ = first_failure_.value_or(failure);
    }
  }
  if (running_.empty()) {
    throw failure();
  }
  return std::nullopt;
}

base::Time RacingConnect::due(base::Time now) const {
  return running_.size() > 1         ? now + recheck_of_older
         : next_ < addresses_.size() ? next_start_
                                     : base::Time::max();
}

Error RacingConnect::failure() const {
  return first_failure_.value_or(base::connect_error(name_, ETIMEDOUT));
}

}  // namespace yonder::control

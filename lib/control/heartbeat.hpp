#pragma once

#include <functional>
#include <optional>

#include "base/clock.hpp"
#include "wire/channel.hpp"

namespace yonder::control {

/// Decides when to ping a peer and when to give it up. An outage or a freeze that is shorter than
/// the timeout must pass, although TCP may resume only at its next retransmission.
class Heartbeat {
 public:
  enum class Verdict : std::uint8_t { wait, ping, give_up };

  explicit Heartbeat(Duration timeout);

  /// Returns how often check() should be called.
  [[nodiscard]] Duration interval() const { return ping_interval_ / 2; }
  /// `health` is called only while the peer is silent.
  Verdict check(base::Time now, base::Time last_heard,
                const std::function<wire::Channel::Health()>& health);

 private:
  const Duration timeout_;
  const Duration ping_interval_;
  std::optional<base::Time> first_ping_;
  base::Time last_ping_{};
  bool saw_outage_ = false;
  /// The count of retransmissions when the timeout ran out.
  std::optional<unsigned> retransmissions_then_;
  bool failed_since_ = false;
};

}  // namespace yonder::control

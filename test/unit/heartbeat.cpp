#include "control/heartbeat.hpp"

#include "support/catch.hpp"

namespace yonder::control {
namespace {

using namespace std::chrono_literals;

constexpr Duration peer_timeout = 10s;

/// Returns when a peer that is silent from time 0 is given up, or nothing if it is heard first. In
/// an outage TCP sends again after 0.2 s, and doubles that wait each time.
std::optional<Duration> given_up_after(Duration silence, bool is_outage) {
  Heartbeat heartbeat(peer_timeout);
  const base::Time start = base::Time() + 1h;
  Duration next_try = 200ms;
  unsigned retransmissions = 0;
  for (Duration time{};; time += heartbeat.interval()) {
    for (; is_outage && next_try <= time; next_try += 200ms * (1 << ++retransmissions)) {
      if (next_try >= silence) return std::nullopt;
    }
    if (!is_outage && time >= silence) return std::nullopt;
    const auto health = [&] { return wire::Channel::Health{false, retransmissions}; };
    if (heartbeat.check(start + time, start, health) == Heartbeat::Verdict::give_up) return time;
  }
}

TEST_CASE("Any silence that is shorter than the timeout passes") {
  const bool is_outage = GENERATE(false, true);
  for (Duration silence = 100ms; silence < peer_timeout; silence += 100ms) {
    CAPTURE(is_outage, silence.count());
    REQUIRE_FALSE(given_up_after(silence, is_outage));
  }
}

TEST_CASE("A peer that stays silent is given up within the stated time") {
  CHECK(given_up_after(1h, false).value() <= peer_timeout * 11 / 8);
  CHECK(given_up_after(1h, true).value() <= peer_timeout * 11 / 4);
}

}  // namespace
}  // namespace yonder::control

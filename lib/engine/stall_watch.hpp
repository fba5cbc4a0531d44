#pragma once

#include <cstdint>

#include "base/clock.hpp"

namespace yonder::engine {

/// Tells a dead rail from a frozen peer. If operations stop completing, the lane pings the worker
/// that would serve them. A rail is dead if that worker answers, and still nothing completes.
class StallWatch {
 public:
  enum class Verdict : std::uint8_t { wait, ping, dead };

  static constexpr Duration patience = std::chrono::milliseconds(750);

  Verdict check(base::Time now, bool is_busy, std::uint64_t completions) {
    if (!is_busy || completions != completions_ || stage_ == Stage::idle) {
      completions_ = completions;
      enter(is_busy ? Stage::watching : Stage::idle, now);
    }
    if (now < due()) {
      return Verdict::wait;
    }
    const bool was_answered = stage_ == Stage::answered;
    enter(was_answered ? Stage::idle : Stage::pinged, now);
    return was_answered ? Verdict::dead : Verdict::ping;
  }

  void on_pong(base::Time now) {
    if (stage_ == Stage::pinged) {
      enter(Stage::answered, now);
    }
  }

  /// Returns when check() has to be called again. The time is rounded up, so that one tick serves
  /// many lanes.
  [[nodiscard]] base::Time due() const {
    constexpr Duration grain = std::chrono::milliseconds(125);
    return stage_ == Stage::idle || stage_ == Stage::pinged
               ? base::Time::max()
               : base::Time((since_.time_since_epoch() + patience) / grain * grain + grain);
  }

 private:
  enum class Stage : std::uint8_t { idle, watching, pinged, answered };

  void enter(Stage stage, base::Time now) {
    stage_ = stage;
    since_ = now;
  }

  Stage stage_ = Stage::idle;
  base::Time since_;
  std::uint64_t completions_ = 0;
};

}  // namespace yonder::engine

#pragma once

namespace yonder::base {

/// Remembers which process constructed it, more cheaply than by calling getpid().
class ForkDetector {
 public:
  ForkDetector();

  /// Whether this is a copy in a forked child, which must leave its parent's resources alone.
  [[nodiscard]] bool inherited() const;

 private:
  unsigned generation_;
};

}  // namespace yonder::base

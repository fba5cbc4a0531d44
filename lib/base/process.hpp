#pragma once

namespace yonder::base {

/// Remembers the process that made it, more cheaply than getpid() would.
class Origin {
 public:
  Origin();

  /// Whether this is a copy in a forked child, which must leave its parent's resources alone.
  [[nodiscard]] bool inherited() const;

 private:
  unsigned generation_;
};

}  // namespace yonder::base

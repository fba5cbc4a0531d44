#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "base/clock.hpp"
#include "base/random.hpp"

namespace yonder::fabric {

/// Lets one of two processes on a host into the provider at a time.
///
/// shm takes spin locks in the peer's segment. If the peer is stopped or killed while it holds one,
/// a call into the provider never returns. Waiting here instead can be given up.
class Turnstile {
 public:
  /// Holds the turn, if it got it.
  class Turn {
   public:
    /// Without a turnstile, it always gets the turn.
    explicit Turn(Turnstile* turnstile);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

    explicit operator bool() const { return granted_; }

   private:
    Turnstile* held_ = nullptr;
    bool granted_ = true;
  };

  /// Both processes give the same secret, and the first one creates it.
  Turnstile(const base::Secret& secret, bool create);
  Turnstile(const Turnstile&) = delete;
  Turnstile& operator=(const Turnstile&) = delete;
  ~Turnstile();

  /// Lets neither process in again, and waits that long at most for one that is inside.
  void shut(Duration patience);

 private:
  std::string name_;
  std::atomic<std::uint32_t>* taken_ = nullptr;
  bool inside_ = false;
};

}  // namespace yonder::fabric

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/clock.hpp"
#include "base/socket.hpp"

namespace yonder::control {

/// Connects to whichever of a name's addresses answers first. Each gets a head start over the next,
/// so one that drops packets costs little. Nothing here blocks.
class RacingConnect {
 public:
  struct Winner {
    base::Fd socket;
    base::Address address;
  };

  /// `name` is the address as the user gave it, for errors.
  RacingConnect(std::vector<base::Address> addresses, std::string name)
      : addresses_(std::move(addresses)), name_(std::move(name)) {}

  /// Returns nothing while it has yet to be called again. Throws once all addresses have failed.
  std::optional<Winner> advance(base::Time now);
  /// After advance() has returned nothing, it is due when this socket is writable, or at due().
  [[nodiscard]] const base::Fd& newest() const { return running_.back().socket; }
  [[nodiscard]] base::Time due(base::Time now) const;
  /// Returns the error for giving up now.
  [[nodiscard]] Error failure() const;

 private:
  std::vector<base::Address> addresses_;
  std::string name_;
  std::size_t next_ = 0;
  base::Time next_start_{};
  std::vector<Winner> running_;
  std::optional<Error> first_failure_;
};

}  // namespace yonder::control

#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>

#include "base/reason.hpp"
#include "yonder/path.hpp"

namespace yonder::path {

/// The route that each side of one step takes, and the reasons for any fallback.
struct StepReport {
  Route initiator = Route::direct;
  Route owner = Route::direct;
  base::Reason initiator_reason;
  base::Reason owner_reason;
  /// Why the connection lacks the local path, a better provider or more lanes.
  base::Reason connection_reason;

  [[nodiscard]] bool is_fallback() const {
    return initiator_reason || owner_reason || connection_reason;
  }
  [[nodiscard]] std::string explanation() const;
};

/// Adds up the paths of a transfer's steps, for Transfer::path().
class PathRecord {
 public:
  void add(const StepReport& report, std::uint64_t bytes, unsigned lane);
  [[nodiscard]] Route route() const { return std::max(busiest(initiator_), busiest(owner_)); }
  [[nodiscard]] Path path(const std::string& provider) const;

 private:
  using BytesByRoute = std::array<std::uint64_t, static_cast<std::size_t>(Route::staged) + 1>;
  static Route busiest(const BytesByRoute& bytes);

  BytesByRoute initiator_{};
  BytesByRoute owner_{};
  std::uint64_t lanes_ = 0;
  StepReport first_reasons_;
};

}  // namespace yonder::path

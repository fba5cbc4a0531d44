#pragma once

#include <cstdint>
#include <memory>

#include "base/bytes.hpp"
#include "peer/wire.hpp"
#include "peer/worker.hpp"

// The interfaces through which this layer calls the transfer layer above it.
namespace yonder::peer {

class Link;
class Session;

/// The transfers on one link, in both directions. Called under the worker's lock.
class LinkTraffic {
 public:
  virtual ~LinkTraffic() = default;

  virtual void on_message(Message type, base::Reader& in) = 0;
  virtual Activity advance() = 0;
  virtual base::Time on_tick(base::Time now) = 0;

  /// Returns how many steps of this side's transfers have started so far.
  [[nodiscard]] virtual std::uint64_t steps_started() const = 0;
  [[nodiscard]] virtual bool has_finished_first(std::uint64_t steps) const = 0;
  /// Returns once the copies that this side runs for the peer no longer touch any region.
  virtual void finish_copies() = 0;

  /// Called when the endpoint has closed. Afterwards nothing touches a region or a caller's memory.
  virtual void stop(const Error& why) noexcept = 0;
};

/// This side's transfers to one peer. Thread-safe.
class SessionTraffic {
 public:
  virtual ~SessionTraffic() = default;

  virtual std::unique_ptr<LinkTraffic> add_link(Link& link) = 0;
  virtual void stop(const Error& why) noexcept = 0;
};

class TrafficFactory {
 public:
  virtual ~TrafficFactory() = default;

  virtual std::unique_ptr<SessionTraffic> add_session(Session& session) = 0;
};

}  // namespace yonder::peer

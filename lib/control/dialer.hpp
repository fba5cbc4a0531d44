#pragma once

#include <memory>

#include "control/session.hpp"

// The connecting side of the handshake. Call these on the control thread.
namespace yonder::control {

/// Resolves the session's address and opens its first lane, or closes the session by the deadline.
void dial_session(const std::shared_ptr<Session>& session, base::Time started, Duration timeout);

/// Opens a further lane of a session that is ready.
void dial_lane(const std::shared_ptr<Session>& session, unsigned index);

}  // namespace yonder::control

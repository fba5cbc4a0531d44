#pragma once

#include <functional>
#include <memory>
#include <string>

#include "control/roster.hpp"

namespace yonder::control {

/// Makes the session for a peer that has proven the token. The argument is its address.
using SessionFactory = std::function<std::shared_ptr<Session>(std::string)>;

/// Accepts connections on `socket` and runs their handshakes. Call it on the control thread.
void start_listening(const std::shared_ptr<Node>& node, Roster& roster, SessionFactory make_session,
                     base::Fd socket);

}  // namespace yonder::control

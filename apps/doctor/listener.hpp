#pragma once

#include <string>

namespace yonder::doctor {

/// Serves one visiting doctor after another, until it is interrupted.
void listen_for_visits(const std::string& address, bool insecure);

}  // namespace yonder::doctor

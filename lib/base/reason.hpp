#pragma once

#include <memory>
#include <string>

#include "base/text.hpp"

namespace yonder::base {

/// Why a faster way is closed, or null. Shared, so that noting it in a transfer allocates nothing.
using Reason = std::shared_ptr<const std::string>;

template <typename... Parts>
Reason reason(const Parts&... parts) {
  return std::make_shared<const std::string>(printable(concat(parts...)));
}

}  // namespace yonder::base

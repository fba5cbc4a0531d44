#pragma once

#include <memory>
#include <string>

#include "base/text.hpp"

namespace yonder::base {

/// Says why a faster path cannot be used, and is null if it can. The text is shared, so that
/// recording it in a transfer allocates nothing.
using Reason = std::shared_ptr<const std::string>;

template <typename... Parts>
Reason reason(const Parts&... parts) {
  return std::make_shared<const std::string>(printable(concat(parts...)));
}

}  // namespace yonder::base

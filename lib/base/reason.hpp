#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/text.hpp"

namespace yonder::base {

/// Says why a faster path cannot be used, and is null if it can. The text is shared, so that
/// recording it in a transfer allocates nothing.
using Reason = std::shared_ptr<const std::string>;

template <typename... Parts>
Reason reason(const Parts&... parts) {
  return std::make_shared<const std::string>(printable(concat(parts...)));
}

/// Makes reasons with a prefix. Thousands of regions often have the same one, which they share.
class ReasonCache {
 public:
  explicit ReasonCache(std::string_view prefix) : prefix_(prefix) {}

  /// Returns null for an empty text.
  Reason get(std::string_view text) {
    if (!text.empty() && text != last_text_) {
      last_ = reason(prefix_, text);
      last_text_ = text;
    }
    return text.empty() ? nullptr : last_;
  }

 private:
  std::string_view prefix_;
  std::string last_text_;
  Reason last_;
};

}  // namespace yonder::base

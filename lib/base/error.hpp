#pragma once

#include <cerrno>
#include <string_view>

#include "base/text.hpp"
#include "yonder/error.hpp"

namespace yonder::base {

template <typename... Parts>
Error error(ErrorCode code, const Parts&... parts) {
  return {code, concat(parts...)};
}

template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorCode code, const Parts&... parts) {
  throw error(code, parts...);
}

/// Makes the error "cannot ACTION: CAUSE" from an errno. If a resource ran out, the code is
/// ErrorCode::out_of_resources and the text names the limit to raise.
Error system_error(std::string_view action, int number = errno);

/// Returns the exception that is being handled, as an Error.
Error current_error();

}  // namespace yonder::base

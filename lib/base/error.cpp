#include "base/error.hpp"

#include <sys/resource.h>

#include <array>
#include <new>
#include <system_error>

namespace yonder {

std::string_view to_string(ErrorCode code) noexcept {
  constexpr auto names = std::to_array<std::string_view>({
      "invalid_argument", "out_of_range",     "access_denied",      "not_found",
      "already_exists",   "region_closed",    "connection_refused", "address_in_use",
      "unreachable",      "no_provider",      "incompatible_peer",  "authentication_failed",
      "disconnected",     "timed_out",        "cancelled",          "context_closed",
      "no_device",        "out_of_resources", "limit_exceeded",     "fallback_refused",
      "device_failure",   "fabric_failure",   "system_failure",     "unsupported",
  });
  const auto index = static_cast<std::size_t>(code) - 1;
  return index < names.size() ? names[index] : "unknown";
}

Error::Error(ErrorCode code, const std::string& message)
    : std::runtime_error(base::printable(message)), code_(code) {}

Error::~Error() = default;

namespace base {

Error system_error(std::string_view action, int number) {
  const std::string text = concat("cannot ", action, ": ", std::generic_category().message(number));
  if (number == EMFILE) {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    return error(ErrorCode::out_of_resources, text, "; the open-file limit is ", limit.rlim_cur,
                 ", raise it with 'ulimit -n'");
  }
  const bool exhausted =
      number == ENFILE || number == ENOMEM || number == ENOSPC || number == ENOBUFS;
  return {exhausted ? ErrorCode::out_of_resources : ErrorCode::system_failure, text};
}

Error current_error() {
  try {
    throw;
  } catch (const Error& failure) {
    return failure;
  } catch (const std::bad_alloc&) {
    return {ErrorCode::out_of_resources, "out of host memory"};
  } catch (const std::exception& failure) {
    return {ErrorCode::system_failure, failure.what()};
  } catch (...) {
    return {ErrorCode::system_failure, "unknown exception"};
  }
}

}  // namespace base
}  // namespace yonder

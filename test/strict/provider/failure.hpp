#pragma once

#include <rdma/fi_errno.h>

#include <cstdint>
#include <exception>
#include <ostream>
#include <sstream>
#include <string>
#include <string_view>

#include "settings.hpp"

namespace strict {

/// Ends the current libfabric call, which then returns `code`, a negative fi_errno.
class Failure : public std::exception {
 public:
  explicit Failure(int code) : code_(code) {}
  [[nodiscard]] int code() const { return code_; }
  [[nodiscard]] const char* what() const noexcept override { return fi_strerror(-code_); }

 private:
  int code_;
};

/// Passes on the failure of a call to the tcp provider.
inline void check(int result) {
  if (result < 0) {
    throw Failure(result);
  }
}

/// A rule that the program broke. The fix belongs in the program, unlike an ordinary error.
struct Breach {
  std::string rule;
  std::string detail;
};

/// Prints the breach and, unless the settings say otherwise, aborts.
void report(const Settings& settings, const Breach& breach);

/// Explains on stderr why the current call fails with `code`.
[[noreturn]] void refuse(int code, std::string_view reason);

/// Explains on stderr why the program cannot go on.
[[noreturn]] void abort_with(std::string_view reason);

struct Hex {
  std::uint64_t value;
};

inline std::ostream& operator<<(std::ostream& stream, Hex hex) {
  return stream << "0x" << std::hex << hex.value << std::dec;
}

template <class... Parts>
std::string join(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

/// Reports a breach of `rule` and fails the current call.
template <class... Parts>
[[noreturn]] void breach(const Settings& settings, const char* rule, Parts... detail) {
  report(settings, {rule, join(detail...)});
  throw Failure(-FI_EINVAL);
}

}  // namespace strict

#include "base/log.hpp"

#include <array>
#include <cstdio>

#include "base/error.hpp"

namespace yonder::base {
namespace {

constexpr std::array<std::string_view, 5> level_names{"off", "error", "warn", "info", "debug"};

}  // namespace

void Logger::emit(LogLevel level, const std::string& line) const noexcept {
  try {
    if (sink_) {
      sink_(level, printable(line));
      return;
    }
    const std::string_view name = level_names.at(static_cast<std::size_t>(level));
    (void)std::fputs(concat("yonder ", name, ": ", printable(line), "\n").c_str(), stderr);
  } catch (...) {  // NOLINT(bugprone-empty-catch): there is nowhere left to report it
  }
}

LogLevel parse_log_level(std::string_view text) {
  for (std::size_t i = 0; i < level_names.size(); ++i) {
    if (lower_case(text) == level_names[i]) {
      return static_cast<LogLevel>(i);
    }
  }
  fail(ErrorCode::invalid_argument, "YONDER_LOG is ", quote(text),
       "; use off, error, warn, info or debug");
}

}  // namespace yonder::base

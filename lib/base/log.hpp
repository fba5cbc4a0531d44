#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/text.hpp"
#include "yonder/options.hpp"

namespace yonder::base {

class Logger {
 public:
  using Sink = std::function<void(LogLevel, std::string_view)>;

  /// Without a sink, lines go to standard error.
  Logger(LogLevel level, Sink sink) : level_(level), sink_(std::move(sink)) {}

  template <typename... Parts>
  void operator()(LogLevel level, const Parts&... parts) const {
    if (level <= level_) {
      emit(level, concat(parts...));
    }
  }

 private:
  void emit(LogLevel level, const std::string& line) const noexcept;

  LogLevel level_;
  Sink sink_;
};

/// Reads the value of YONDER_LOG.
LogLevel parse_log_level(std::string_view text);

}  // namespace yonder::base

#pragma once

#include <cstdint>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace yonder::base {

template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  (out << ... << parts);
  return out.str();
}

/// Escapes control characters and broken UTF-8, so that outside text cannot drive a terminal.
std::string printable(std::string_view text);

/// Returns printable(text) in single quotes.
std::string quote(std::string_view text);

/// Returns the non-empty parts, without surrounding blanks.
std::vector<std::string> split(std::string_view text, char separator);

std::string join(const std::vector<std::string>& parts, std::string_view separator);

std::string lower_case(std::string_view text);

/// Returns the variable's value, or "" if it is not set.
std::string environment(const char* name);
/// Returns the variable's value, or nothing if it is not set. Throws if it is no whole number.
std::optional<std::uint64_t> number_from(const char* variable);

}  // namespace yonder::base

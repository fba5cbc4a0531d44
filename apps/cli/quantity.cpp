#include "cli/quantity.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <iomanip>

#include "base/error.hpp"

namespace yonder::cli {
namespace {

constexpr std::array<std::string_view, 6> binary_units{"B", "KiB", "MiB", "GiB", "TiB", "PiB"};

}  // namespace

std::uint64_t parse_count(std::string_view text) {
  const std::uint64_t count = base::parse_count(text);
  if (count == 0) {
    base::fail(ErrorCode::invalid_argument, base::quote(text), " is not a positive count");
  }
  return count;
}

std::string format_size(std::uint64_t bytes) {
  auto value = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; value >= 1024 && unit + 1 < binary_units.size(); ++unit) {
    value /= 1024;
  }
  const bool whole = value == std::floor(value);
  return base::concat(whole ? base::concat(value) : format_number(value), " ", binary_units[unit]);
}

std::string format_exact_size(std::uint64_t bytes) {
  std::size_t unit = 0;
  for (; bytes != 0 && bytes % 1024 == 0 && unit + 1 < binary_units.size(); ++unit) {
    bytes /= 1024;
  }
  return base::concat(bytes, binary_units[unit]);
}

std::string format_number(double value) {
  const int magnitude = value > 0 ? static_cast<int>(std::floor(std::log10(value))) : 2;
  return base::concat(std::fixed, std::setprecision(std::clamp(2 - magnitude, 0, 6)), value);
}

std::string format_rate(std::uint64_t bytes, Duration elapsed) {
  const double gb_per_s =
      static_cast<double>(bytes) / static_cast<double>(std::max(elapsed, Duration(1)).count());
  return gb_per_s >= 1 ? format_number(gb_per_s) + " GB/s"
                       : format_number(gb_per_s * 1000) + " MB/s";
}

std::string format_hex(std::uint64_t value) { return base::concat("0x", std::hex, value); }

std::string format_hex_bytes(std::string_view bytes) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text;
  for (const char letter : bytes) {
    const auto byte = static_cast<unsigned char>(letter);
    text += {digits[byte >> 4U], digits[byte & 0xfU]};
  }
  return text;
}

std::string format_memory(Memory memory) {
  return to_string(memory) + (memory.kind == Memory::Kind::sim ? " (simulated)" : "");
}

}  // namespace yonder::cli

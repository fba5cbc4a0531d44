#include "cli/quantity.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <iomanip>
#include <optional>

#include "base/error.hpp"

namespace yonder::cli {
namespace {

constexpr std::array<std::string_view, 6> binary_units{"B", "KiB", "MiB", "GiB", "TiB", "PiB"};

/// The number `digits / 10^places`, and the text after it.
struct Decimal {
  std::uint64_t digits = 0;
  int places = 0;
  std::string suffix;
};

[[noreturn]] void reject(std::string_view text, std::string_view why) {
  base::fail(ErrorCode::invalid_argument, base::quote(text), " ", why);
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

std::uint64_t multiply(std::uint64_t left, std::uint64_t right, std::string_view text) {
  std::uint64_t product = 0;
  if (__builtin_mul_overflow(left, right, &product)) {
    reject(text, "does not fit in 64 bits");
  }
  return product;
}

std::optional<Decimal> parse_decimal(std::string_view text) {
  const std::string_view all = trimmed(text);
  const std::string_view number = all.substr(0, all.find_first_not_of("0123456789."));
  if (number.empty() || number == "." || std::ranges::count(number, '.') > 1) {
    return std::nullopt;
  }
  Decimal result{.suffix = base::lower_case(trimmed(all.substr(number.size())))};
  bool in_fraction = false;
  for (const char digit : number) {
    if (digit == '.') {
      in_fraction = true;
      continue;
    }
    if (__builtin_add_overflow(multiply(result.digits, 10, text), digit - '0', &result.digits)) {
      reject(text, "does not fit in 64 bits");
    }
    result.places += in_fraction ? 1 : 0;
  }
  return result;
}

std::optional<std::uint64_t> size_unit(std::string_view suffix) {
  if (suffix.empty() || suffix == "b") {
    return 1;
  }
  const std::size_t power = std::string_view("kmgtp").find(suffix[0]);
  const std::string_view rest = suffix.substr(1);
  if (power == std::string_view::npos ||
      !(rest.empty() || rest == "i" || rest == "ib" || rest == "b")) {
    return std::nullopt;
  }
  std::uint64_t unit = 1;
  for (std::size_t i = 0; i <= power; ++i) {
    unit *= rest == "b" ? 1000 : 1024;
  }
  return unit;
}

std::uint64_t whole_multiple(const Decimal& number, std::uint64_t unit, std::string_view text) {
  // Dividing first keeps every step within 64 bits.
  std::uint64_t digits = number.digits;
  for (int place = 0; place < number.places; ++place) {
    for (const std::uint64_t factor : {2, 5}) {
      std::uint64_t& divided = unit % factor == 0 ? unit : digits;
      if (divided % factor != 0) {
        reject(text, "does not come to a whole number");
      }
      divided /= factor;
    }
  }
  return multiply(digits, unit, text);
}

std::optional<std::uint64_t> parse_hex(std::string_view text) {
  const std::string number = base::lower_case(trimmed(text));
  if (!number.starts_with("0x")) {
    return std::nullopt;
  }
  std::uint64_t value = 0;
  const char* end = number.data() + number.size();
  const auto [stop, problem] = std::from_chars(number.data() + 2, end, value, 16);
  if (problem == std::errc::result_out_of_range) {
    reject(text, "does not fit in 64 bits");
  }
  return problem == std::errc() && stop == end ? std::optional(value) : std::nullopt;
}

}  // namespace

std::uint64_t parse_size(std::string_view text) {
  if (const auto value = parse_hex(text)) {
    return *value;
  }
  if (const auto number = parse_decimal(text)) {
    if (const auto unit = size_unit(number->suffix)) {
      return whole_multiple(*number, *unit, text);
    }
  }
  reject(text, "is not a size; write it like 4096, 4k, 64MiB, 1.5G or 0x1000");
}

std::uint64_t parse_count(std::string_view text) {
  std::uint64_t count = 0;
  if (const auto value = parse_hex(text)) {
    count = *value;
  } else if (const auto number = parse_decimal(text)) {
    const std::string& suffix = number->suffix;
    if (suffix.empty() || suffix == "k" || suffix == "m") {
      count = whole_multiple(*number, suffix.empty() ? 1 : (suffix == "k" ? 1000 : 1000000), text);
    }
  }
  if (count == 0) {
    reject(text, "is not a positive count; write it like 8192, 100k or 2M");
  }
  return count;
}

Duration parse_seconds(std::string_view text) {
  constexpr double decades = 1e9;  // As good as never, and far from overflowing.
  if (const auto number = parse_decimal(text)) {
    const std::string& suffix = number->suffix;
    if (number->digits > 0 && (suffix.empty() || suffix == "s" || suffix == "ms")) {
      const double seconds = static_cast<double>(number->digits) /
                             std::pow(10, number->places + (suffix == "ms" ? 3 : 0));
      return std::chrono::ceil<Duration>(std::chrono::duration<double>(std::min(seconds, decades)));
    }
  }
  reject(text, "is not a positive time; write it like 30, 0.5 or 500ms");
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

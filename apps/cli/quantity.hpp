#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/text.hpp"
#include "yonder/memory.hpp"
#include "yonder/options.hpp"

/// Numbers as people type and read them. The parsers throw ErrorCode::invalid_argument.
namespace yonder::cli {

inline constexpr std::uint64_t kib = 1024;
inline constexpr std::uint64_t mib = 1024 * kib;

using base::parse_seconds;
using base::parse_size;
/// A positive number of things, where "100k" is 100,000.
std::uint64_t parse_count(std::string_view text);

/// Rounded, such as "576 B" or "1.50 GiB".
std::string format_size(std::uint64_t bytes);
/// Without loss or blanks, such as "576B" or "16KiB". parse_size reads it back.
std::string format_exact_size(std::uint64_t bytes);
/// At least three significant digits, and no exponent.
std::string format_number(double value);
/// Such as "3.20 GB/s".
std::string format_rate(std::uint64_t bytes, Duration elapsed);
std::string format_hex(std::uint64_t value);
std::string format_hex_bytes(std::string_view bytes);
/// Such as "cuda:0" or "sim (simulated)".
std::string format_memory(Memory memory);

}  // namespace yonder::cli

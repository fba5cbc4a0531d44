#pragma once

#include <cstddef>
#include <span>
#include <string_view>

/// Whole reads and writes of file descriptors. `label` names the file in errors.
namespace yonder::cli {

/// Fills a closed standard stream's number with a descriptor that fails in the same way. Otherwise
/// the next socket would get that number, and with it the program's output.
void reserve_standard_streams();

/// Returns less than was asked for only at the end of the file.
std::size_t read_fully(int fd, std::span<std::byte> to, std::string_view label);
void write_fully(int fd, std::span<const std::byte> from, std::string_view label);

/// Writes to standard output, unbuffered. Throws if that fails.
void print(std::string_view text);
/// Writes to standard error, whose failure is no reason to stop.
void inform(std::string_view text);

}  // namespace yonder::cli

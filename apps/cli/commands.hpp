#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "yonder/memory.hpp"
#include "yonder/options.hpp"

/// Each command returns once it is done, or throws. ErrorCode::invalid_argument is wrong usage.
namespace yonder::cli {

struct ServeOptions {
  std::string listen = "127.0.0.1:7471";
  Memory memory;
  bool writable = false;
  bool insecure = false;
  std::vector<std::string> assignments;  ///< NAME=FILE
};

/// What `read` and `write` have in common.
struct MoveOptions {
  std::string address;
  std::string name;
  std::string file = "-";
  std::uint64_t offset = 0;
  Memory memory;
  std::optional<Duration> timeout;
};

void serve(const ServeOptions& options);
void read_region(const MoveOptions& options, std::optional<std::uint64_t> length);
void write_region(const MoveOptions& options);
void list_regions(const std::string& address, bool as_json);
void examine_machine(bool as_json);
void examine_pair(const std::string& address, Duration timeout, bool as_json);

}  // namespace yonder::cli

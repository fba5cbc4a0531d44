#include "memory/capacity.hpp"

#include <algorithm>
#include <atomic>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.hpp"
#include "base/text.hpp"

namespace yonder::memory {
namespace {

constexpr std::uint64_t mebibyte = 1U << 20U;
constexpr std::uint64_t address_space = std::uint64_t{1} << 56U;
// Asking the kernel costs more than a small allocation, so it is asked once in this many bytes.
constexpr std::uint64_t check_interval = 16 * mebibyte;

std::atomic<std::uint64_t> reserved = 0;

/// Returns a field in bytes, from a file of lines such as "SwapFree: 12 kB".
std::optional<std::uint64_t> read_field(const char* path, std::string_view name) {
  std::ifstream file(path);
  file.imbue(std::locale::classic());
  for (std::string word; file >> word;) {
    if (std::uint64_t kibibytes = 0; word == name && file >> kibibytes) {
      return kibibytes * 1024;
    }
  }
  return std::nullopt;
}

/// The lowest limit on the way from a control group up to the root.
std::uint64_t lowest_limit(std::string_view root, std::string_view group, std::string_view name) {
  std::uint64_t lowest = address_space;
  while (true) {
    std::ifstream file(base::concat(root, group, "/", name));
    file.imbue(std::locale::classic());
    if (std::uint64_t limit = 0; file >> limit) {
      lowest = std::min(lowest, limit);
    }
    const std::size_t slash = group.rfind('/');
    if (slash == std::string_view::npos) {
      return lowest;
    }
    group = group.substr(0, slash);
  }
}

std::uint64_t control_group_limit() {
  constexpr std::string_view version_1 = ":memory:";
  constexpr std::string_view version_2 = "0::";
  std::uint64_t limit = address_space;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (line.starts_with(version_2)) {
      const std::string group = line.substr(version_2.size());
      limit = std::min(limit, lowest_limit("/sys/fs/cgroup", group, "memory.max"));
    } else if (const std::size_t found = line.find(version_1); found != std::string::npos) {
      const std::string group = line.substr(found + version_1.size());
      limit =
          std::min(limit, lowest_limit("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes"));
    }
  }
  return limit;
}

/// Returns how much may be reserved in all. Reserved pages that were touched are added back,
/// because the kernel no longer counts them as available.
std::uint64_t capacity() {
  const std::uint64_t available =
      read_field("/proc/meminfo", "MemAvailable:").value_or(address_space);
  const std::uint64_t swap = read_field("/proc/meminfo", "SwapFree:").value_or(0);
  const std::uint64_t touched = read_field("/proc/self/status", "RssShmem:").value_or(reserved);
  return std::min(available + touched, control_group_limit()) + swap;
}

}  // namespace

MemoryReservation::MemoryReservation(std::uint64_t size) : size_(size) {
  const std::uint64_t before = reserved.load();
  if (size >= check_interval || before % check_interval + size >= check_interval) {
    const std::uint64_t all = capacity();
    const std::uint64_t left = all - std::min(all, before);
    if (size > left) {
      base::fail(ErrorCode::out_of_resources, "out of host memory: cannot allocate ", size,
                 " bytes, as this machine or container has ", left / mebibyte, " MiB left");
    }
  }
  reserved += size;
}

MemoryReservation::~MemoryReservation() { reserved -= size_; }

}  // namespace yonder::memory

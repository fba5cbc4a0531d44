#include "base/cpu_quota.hpp"

#include <sched.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "base/text.hpp"

namespace yonder::base {
namespace {

/// Returns the whole numbers that a file starts with.
std::vector<std::int64_t> numbers_in(const std::filesystem::path& path) {
  std::ifstream file(path);
  file.imbue(std::locale::classic());
  std::vector<std::int64_t> numbers;
  for (std::int64_t number = 0; file >> number;) {
    numbers.push_back(number);
  }
  return numbers;
}

/// Returns the group's quota in cores, rounded up, or `otherwise` if it has none.
std::int64_t quota_of(const std::filesystem::path& group, std::int64_t otherwise) {
  // Version 2 has the quota and its period in one file, and version 1 in two. For no quota, they
  // say "max" and -1.
  std::vector<std::int64_t> times;
  for (const char* name : {"cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"}) {
    std::ranges::copy(numbers_in(group / name), std::back_inserter(times));
  }
  const bool has_quota = times.size() == 2 && times[0] > 0 && times[1] > 0;
  return has_quota ? (times[0] - 1) / times[1] + 1 : otherwise;
}

}  // namespace

unsigned usable_cores() {
  cpu_set_t allowed;
  std::int64_t cores =
      sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  std::ifstream groups("/proc/self/cgroup");
  // A line is "NUMBER:CONTROLLERS:PATH". Version 2 names no controllers.
  for (std::string line; std::getline(groups, line);) {
    const std::size_t first = line.find(':') + 1;
    const std::size_t second = line.find(':', first);
    const std::string controllers = line.substr(first, second - first);
    if (!controllers.empty() && std::ranges::count(split(controllers, ','), "cpu") == 0) {
      continue;
    }
    // Each level can have a quota. A container may see its own group as the root, and then the
    // levels of its path do not exist.
    std::filesystem::path group = controllers.empty() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu";
    cores = std::min(cores, quota_of(group, cores));
    for (const std::string& level : split(line.substr(second + 1), '/')) {
      cores = std::min(cores, quota_of(group /= level, cores));
    }
  }
  return static_cast<unsigned>(cores);
}

}  // namespace yonder::base

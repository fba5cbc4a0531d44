#include "support/usage.hpp"

#include <fcntl.h>
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <ctime>
#include <filesystem>
#include <fstream>
#include <thread>

#include "support/settings.hpp"

namespace yonder::test {
namespace {

namespace fs = std::filesystem;

std::vector<int> hoard;
rlimit usual_limit{};

std::int64_t entries_in(const char* folder) {
  return std::distance(fs::directory_iterator(folder), fs::directory_iterator());
}

}  // namespace

Usage Usage::now() {
  timespec time{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  std::int64_t pages = 0;
  std::int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> resident_pages;
  const auto heap = mallinfo2();
  return {.threads = entries_in("/proc/self/task"),
          .descriptors = entries_in("/proc/self/fd") - 1,  // One is the listing's own.
          .heap_bytes = static_cast<std::int64_t>(heap.uordblks + heap.hblkhd),
          .resident_bytes = resident_pages * sysconf(_SC_PAGESIZE),
          .processor_time = std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec)};
}

std::ostream& operator<<(std::ostream& stream, const Usage& usage) {
  return stream << usage.threads << " threads, " << usage.descriptors << " descriptors, "
                << usage.heap_bytes << " bytes of heap, " << usage.resident_bytes / 1024
                << " KiB resident";
}

std::vector<std::string> inheritable_descriptors() {
  std::vector<std::string> found;
  for (const fs::directory_entry& entry : fs::directory_iterator("/proc/self/fd")) {
    const std::string number = entry.path().filename();
    const int flags = fcntl(std::stoi(number), F_GETFD);
    std::error_code closed;
    const std::string target = fs::read_symlink(entry, closed);
    if (flags >= 0 && (flags & FD_CLOEXEC) == 0 && !closed) {
      found.emplace_back(number).append(" ").append(target);
    }
  }
  return found;
}

void hoard_descriptors(int spare) {
  getrlimit(RLIMIT_NOFILE, &usual_limit);
  const rlimit low{256, usual_limit.rlim_max};
  setrlimit(RLIMIT_NOFILE, &low);
  for (int taken = 0; (taken = open("/dev/null", O_RDONLY | O_CLOEXEC)) >= 0;) {
    hoard.push_back(taken);
  }
  for (; spare > 0 && !hoard.empty(); --spare) {
    close(hoard.back());
    hoard.pop_back();
  }
}

void release_descriptors() {
  for (const int taken : hoard) close(taken);
  hoard.clear();
  setrlimit(RLIMIT_NOFILE, &usual_limit);
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + hang_timeout();
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

}  // namespace yonder::test

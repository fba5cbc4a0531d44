#include "fabric/hang_up.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <fstream>

namespace yonder::fabric {
namespace {

/// Returns a number above every open file descriptor.
int descriptor_table_size() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (int size = 0; word == "FDSize:" && status >> size) {
      return size;
    }
  }
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<int>(std::min<rlim_t>(limit.rlim_cur, 1U << 20U));
}

}  // namespace

// libfabric does not give its sockets out, so they are found by their addresses.
void hang_up(const std::function<bool(const base::Address&, const base::Address&)>& matches) {
  const int end = descriptor_table_size();
  for (int fd = 0; fd < end; ++fd) {
    const base::Address peer = base::Address::remote_end(fd);
    if (peer.family() != AF_UNSPEC && matches(base::Address::local_end(fd), peer)) {
      shutdown(fd, SHUT_RD);
    }
  }
}

}  // namespace yonder::fabric

#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <string>
#include <vector>

#include "yonder/options.hpp"

// What the calling process holds of the system's resources.
namespace yonder::test {

struct Usage {
  std::int64_t threads = 0;
  std::int64_t descriptors = 0;
  std::int64_t heap_bytes = 0;
  std::int64_t resident_bytes = 0;
  Duration processor_time{};

  static Usage now();
};

std::ostream& operator<<(std::ostream& stream, const Usage& usage);

/// The open descriptors that lack FD_CLOEXEC, each as its number and what it refers to.
std::vector<std::string> inheritable_descriptors();

/// Lowers the open-file limit, and takes all but `spare` of the descriptors below it.
void hoard_descriptors(int spare);
void release_descriptors();

/// Whether it became true within hang_timeout(). Other threads give resources back in their own
/// time.
bool eventually(const std::function<bool()>& condition);

}  // namespace yonder::test

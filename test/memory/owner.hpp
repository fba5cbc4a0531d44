#pragma once

#include <sys/types.h>

#include <cstdint>

#include "base/fd.hpp"
#include "memory/device.hpp"

namespace yonder::memory::test {

struct Request {
  std::uint64_t size;
  std::uint64_t seed;
  std::uint64_t offset;
  std::uint64_t free_earlier;
};

/// A second process, owner_main.cpp, that allocates and shares memory.
class Owner {
 public:
  explicit Owner(Memory memory);
  Owner(const Owner&) = delete;
  Owner& operator=(const Owner&) = delete;
  ~Owner() { kill(); }

  /// Allocates random_bytes(size, seed), and shares them from `offset` on.
  Share share(std::uint64_t size, std::uint64_t seed, std::uint64_t offset = 0) {
    return ask({size, seed, offset, 0});
  }
  /// The same, after freeing everything.
  Share replace(std::uint64_t size, std::uint64_t seed) { return ask({size, seed, 0, 1}); }

  /// Lets it return from main, and gives its wait status.
  int exit();
  void kill();

 private:
  Share ask(const Request& request);

  base::Fd socket_;
  pid_t pid_ = 0;
};

}  // namespace yonder::memory::test

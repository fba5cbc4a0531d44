#pragma once

#include <cstdio>
#include <cstdlib>

namespace yonder::mock {

/// libFuzzer keeps the input that makes this fail.
inline void insist(bool holds, const char* promise) {
  if (!holds) {
    std::fprintf(stderr, "FAILED: %s\n", promise);
    std::abort();
  }
}

}  // namespace yonder::mock

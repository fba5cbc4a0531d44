#pragma once

#include <cstdint>
#include <cstring>
#include <random>

#include "base/bytes.hpp"

namespace yonder::memory::test {

inline base::Bytes random_bytes(std::uint64_t size, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  base::Bytes bytes(size + sizeof(std::uint64_t));
  for (std::uint64_t at = 0; at < size; at += sizeof(std::uint64_t)) {
    const std::uint64_t word = random();
    std::memcpy(bytes.data() + at, &word, sizeof word);
  }
  bytes.resize(size);
  return bytes;
}

}  // namespace yonder::memory::test

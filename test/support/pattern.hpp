#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "support/settings.hpp"
#include "yonder/batch.hpp"

namespace yonder::test {

using Bytes = std::vector<std::byte>;

/// An endless run of random bytes, of which any process can compute any part.
struct Pattern {
  std::uint64_t seed = 0;
  std::uint64_t start = 0;

  static Pattern fresh() { return {next_seed(), 0}; }

  [[nodiscard]] Pattern from(std::uint64_t offset) const { return {seed, start + offset}; }
  void generate(std::span<std::byte> to) const;
  [[nodiscard]] Bytes bytes(std::uint64_t size) const;
};

/// What a comparison gives for equal bytes. Otherwise it says where they differ.
constexpr const char* kSame = "the same bytes";

std::string compare(std::span<const std::byte> actual, std::span<const std::byte> expected);
/// Each byte may come from either, as after a write that was cut short.
std::string compare_either(std::span<const std::byte> actual, Pattern first, Pattern second);

/// What reading or writing the pieces should do, with plain memcpy.
void model_read(const Bytes& remote, Bytes& local, std::span<const Piece> pieces);
void model_write(Bytes& remote, const Bytes& local, std::span<const Piece> pieces);

}  // namespace yonder::test

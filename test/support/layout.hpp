#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "yonder/batch.hpp"

namespace yonder::test {

/// Pieces that overlap on neither side, so that they can be both read and written.
struct Layout {
  std::vector<Piece> pieces;
  std::uint64_t remote_size = 0;
  std::uint64_t local_size = 0;
};

/// `count` pieces of 0 to `largest` bytes, each order of magnitude as likely as the next. Some have
/// odd gaps between them, and some are neighbours on one side or on both.
Layout random_layout(std::mt19937_64& random, std::uint64_t count, std::uint64_t largest);

/// 0 to `count` - 1, in random order.
std::vector<std::uint64_t> shuffled_indices(std::uint64_t count, std::uint64_t seed);

std::vector<Piece> pieces_of_pages(std::uint64_t page_size,
                                   const std::vector<std::uint64_t>& remote_pages,
                                   const std::vector<std::uint64_t>& local_pages);

}  // namespace yonder::test

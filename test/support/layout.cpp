#include "support/layout.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

namespace yonder::test {
namespace {

std::uint64_t random_size(std::mt19937_64& random, std::uint64_t largest) {
  const std::uint64_t most = largest >> (random() % (std::bit_width(largest) + 1));
  return most - random() % (most / 2 + 1);
}

/// Gives each piece an offset on one side, and returns that side's size.
std::uint64_t place(std::mt19937_64& random, std::vector<Piece>& pieces,
                    std::uint64_t Piece::*offset) {
  constexpr std::uint64_t kRun = 4;
  std::uint64_t end = random() % 64;
  for (const std::uint64_t run : shuffled_indices((pieces.size() + kRun - 1) / kRun, random())) {
    for (std::uint64_t i = run * kRun; i < std::min((run + 1) * kRun, pieces.size()); ++i) {
      pieces[i].*offset = end;
      end += pieces[i].size + (random() % 2 == 0 ? 0 : random() % 40);
    }
  }
  return end;
}

}  // namespace

Layout random_layout(std::mt19937_64& random, std::uint64_t count, std::uint64_t largest) {
  Layout layout;
  layout.pieces.resize(count);
  for (Piece& piece : layout.pieces) piece.size = random_size(random, largest);
  layout.pieces[random() % count].size = largest;
  layout.remote_size = place(random, layout.pieces, &Piece::remote_offset);
  layout.local_size = place(random, layout.pieces, &Piece::local_offset);
  return layout;
}

std::vector<std::uint64_t> shuffled_indices(std::uint64_t count, std::uint64_t seed) {
  std::vector<std::uint64_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  std::shuffle(indices.begin(), indices.end(), std::mt19937_64(seed));
  return indices;
}

std::vector<Piece> pieces_of_pages(std::uint64_t page_size,
                                   const std::vector<std::uint64_t>& remote_pages,
                                   const std::vector<std::uint64_t>& local_pages) {
  std::vector<Piece> pieces(remote_pages.size());
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    pieces[i] = {remote_pages[i] * page_size, local_pages[i] * page_size, page_size};
  }
  return pieces;
}

}  // namespace yonder::test

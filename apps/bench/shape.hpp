#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace yonder::bench {

enum class Direction : std::uint8_t { read, write };

Direction parse_operation(std::string_view text);
std::string_view to_string(Direction operation);

/// One transfer moves `count` pieces, spread evenly over `regions`. Each side's pool is that many
/// equal slices of `pages` places for a piece.
struct Shape {
  std::uint64_t piece = 0;
  std::uint64_t count = 1;
  std::uint64_t regions = 1;
  std::uint64_t pages = 1;

  /// With a pool of about `working_set` bytes, or as large as one transfer needs.
  static Shape over(std::uint64_t working_set, std::uint64_t piece, std::uint64_t count = 1,
                    std::uint64_t regions = 1);

  [[nodiscard]] std::uint64_t bytes() const { return piece * count; }
  [[nodiscard]] std::uint64_t pieces_per_region() const { return count / regions; }
  [[nodiscard]] std::uint64_t region_bytes() const { return piece * pages; }
  [[nodiscard]] std::uint64_t pool_bytes() const { return region_bytes() * regions; }
};

/// A piece's offsets in the two pools.
struct Placement {
  std::uint64_t source = 0;
  std::uint64_t destination = 0;
};

/// The pieces of one transfer, as pages within their regions, region after region.
struct PageSelection {
  Shape shape;
  std::vector<std::uint64_t> remote_pages;
  std::vector<std::uint64_t> local_pages;

  [[nodiscard]] std::uint64_t remote_offset(std::size_t i) const { return offset(remote_pages, i); }
  [[nodiscard]] std::uint64_t local_offset(std::size_t i) const { return offset(local_pages, i); }
  /// Sorted by destination.
  [[nodiscard]] std::vector<Placement> placements(Direction operation) const;

 private:
  [[nodiscard]] std::uint64_t offset(const std::vector<std::uint64_t>& pages, std::size_t i) const {
    // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): each region has at least one piece.
    const std::uint64_t region = shape.regions == 1 ? 0 : i / shape.pieces_per_region();
    return (region * shape.pages + pages[i]) * shape.piece;
  }
};

/// Picks fresh pages for each transfer: a single block walks through its pool, and pieces are
/// shuffled on both sides. One seed gives the same pages on every machine.
class PageSampler {
 public:
  PageSampler(const Shape& shape, std::uint64_t seed);

  /// Valid until the next call.
  const PageSelection& draw();

 private:
  void shuffle_into(std::vector<std::uint64_t>& pages);

  PageSelection selection_;
  std::uint64_t counter_;
  std::vector<std::uint64_t> all_pages_;
};

/// SplitMix64's output function: distinct inputs give distinct, well-mixed results.
constexpr std::uint64_t scramble(std::uint64_t value) {
  value = (value + 1) * 0x9e3779b97f4a7c15U;
  value = (value ^ (value >> 30U)) * 0xbf58476d1ce4e5b9U;
  value = (value ^ (value >> 27U)) * 0x94d049bb133111ebU;
  return value ^ (value >> 31U);
}

}  // namespace yonder::bench

#include <algorithm>
#include <random>

#include "plan/plan.hpp"
#include "plan/slice.hpp"
#include "support/catch.hpp"
#include "yonder/error.hpp"

namespace yonder::plan {
namespace {

/// A local address and a remote offset, for each byte in the order in which it moves.
using Moves = std::vector<std::pair<const std::byte*, std::uint64_t>>;

struct AnyRun final : RunFilter {
  [[nodiscard]] bool admits(const Run& /*next*/) const override { return true; }
};

struct Planner {
  void expect(const Piece& piece) {
    for (std::uint64_t i = 0; i < piece.size; ++i) {
      expected.emplace_back(local.data() + piece.local_offset + i, piece.remote_offset + i);
    }
  }

  void add_random(std::mt19937_64& random) {
    const auto piece = [&] { return Piece{random() % 512, random() % 512, random() % 20}; };
    if (random() % 2 == 0) {
      std::vector<Piece> pieces(random() % 12);
      std::ranges::generate(pieces, piece);
      plan.add(ends, pieces);
      std::ranges::for_each(pieces, [&](const Piece& each) { expect(each); });
      return;
    }
    const Piece first = piece();
    const Strided rows{first, random() % 24, first.size + random() % 2, first.size + random() % 2};
    plan.add(ends, rows);
    for (std::uint64_t row = 0; row < rows.count; ++row) {
      expect({first.remote_offset + row * rows.remote_stride,
              first.local_offset + row * rows.local_stride, first.size});
    }
  }

  Descriptor region{.size = 1024};
  std::vector<std::byte> local = std::vector<std::byte>(1024);
  Plan::Ends ends{region, local};
  Plan plan;
  Moves expected;
};

TEST_CASE("Slices cover a plan once, in order and within their limits") {
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    std::mt19937_64 random(seed);
    Planner planner;
    for (int i = 0; i < 5; ++i) planner.add_random(random);
    const Layout layout = planner.plan.layout();
    const std::uint64_t together = 1 + random() % 64;
    const Limits limits{1 + random() % 30, together, 1 + random() % 8, 1 + random() % together};

    Moves moved;
    for (Range rest{.bytes = layout.bytes}; rest.bytes > 0;) {
      const Slice slice = cut(layout, rest, limits, AnyRun());
      const std::size_t before = moved.size();
      for_each_run(layout, slice, [&](const Pieces& pieces) {
        pieces.for_each([&](const Segment& piece) {
          for (std::uint64_t i = 0; i < piece.size; ++i) {
            moved.emplace_back(piece.local + i, piece.offset + i);
          }
        });
      });
      REQUIRE((slice.bytes > 0 && slice.bytes == moved.size() - before));
      REQUIRE(slice.pieces <= limits.pieces);
      REQUIRE(slice.bytes <= std::max(limits.bytes_alone, limits.bytes_together));
    }
    REQUIRE((moved == planner.expected));
  }
}

TEST_CASE_METHOD(Planner, "A strided run stays one record, whatever its rows") {
  constexpr std::uint64_t rows = 50'000'000;
  region.size = 2 * rows;
  plan.add(ends, Strided{{0, 0, 1}, rows, 2, 0});
  CHECK(plan.piece_count() == rows);
  // The first and the last row have records of their own, so that they can merge with neighbours.
  const Layout layout = plan.layout();
  REQUIRE((layout.runs.size() == 3 && layout.segments.size() == 3));
  CHECK(layout.piece(layout.runs[1], rows - 3).offset == 2 * (rows - 2));
}

TEST_CASE_METHOD(Planner, "Neighbours merge, and a refused add leaves the plan as it was") {
  const std::vector<std::uint64_t> pages{3, 4, 5};
  plan.add_pages(ends, 16, pages, pages);
  CHECK(plan.piece_count() == 1);
  const std::vector<Piece> last_is_outside{{96, 96, 8}, {1020, 0, 8}};
  CHECK_THROWS_AS(plan.add(ends, last_is_outside), Error);
  CHECK(plan.layout().bytes == 48);
  CHECK(plan.layout().segments.back().size == 48);
}

}  // namespace
}  // namespace yonder::plan

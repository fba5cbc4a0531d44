#include "bench/shape.hpp"

#include <algorithm>
#include <numeric>

#include "base/error.hpp"

namespace yonder::bench {
namespace {

/// This keeps the list of pages to shuffle short when the pieces are tiny.
constexpr std::uint64_t most_pages_to_shuffle = std::uint64_t{1} << 22U;
constexpr std::uint64_t most_bytes = std::uint64_t{1} << 50U;

}  // namespace

Direction parse_operation(std::string_view text) {
  if (text != "read" && text != "write") {
    base::fail(ErrorCode::invalid_argument, base::quote(text), " is neither read nor write");
  }
  return text == "read" ? Direction::read : Direction::write;
}

std::string_view to_string(Direction operation) {
  return operation == Direction::read ? "read" : "write";
}

Shape Shape::over(std::uint64_t working_set, std::uint64_t piece, std::uint64_t count,
                  std::uint64_t regions) {
  if (piece == 0) {
    base::fail(ErrorCode::invalid_argument, "a piece needs at least 1 byte");
  }
  if (count > most_bytes / piece || working_set > most_bytes) {
    base::fail(ErrorCode::invalid_argument, "a transfer or working set is at most 1 PiB");
  }
  const std::uint64_t fitting = working_set / piece;
  const std::uint64_t pages = count == 1 ? fitting : std::min(fitting, most_pages_to_shuffle);
  return {piece, count, regions, std::max(pages, count) / regions};
}

std::vector<Placement> PageSelection::placements(Direction operation) const {
  std::vector<Placement> result(shape.count);
  for (std::size_t i = 0; i < result.size(); ++i) {
    result[i] = operation == Direction::read ? Placement{remote_offset(i), local_offset(i)}
                                             : Placement{local_offset(i), remote_offset(i)};
  }
  std::ranges::sort(result, {}, &Placement::destination);
  return result;
}

PageSampler::PageSampler(const Shape& shape, std::uint64_t seed)
    : selection_{shape, std::vector<std::uint64_t>(shape.count),
                 std::vector<std::uint64_t>(shape.count)},
      counter_(seed),
      all_pages_(shape.count == 1 ? 0 : shape.pages) {
  std::iota(all_pages_.begin(), all_pages_.end(), 0);
}

const PageSelection& PageSampler::draw() {
  if (selection_.shape.count == 1) {
    selection_.remote_pages[0] = selection_.local_pages[0] = counter_++ % selection_.shape.pages;
  } else {
    shuffle_into(selection_.remote_pages);
    shuffle_into(selection_.local_pages);
  }
  return selection_;
}

void PageSampler::shuffle_into(std::vector<std::uint64_t>& pages) {
  const std::uint64_t count = selection_.shape.pieces_per_region();
  for (std::uint64_t first = 0; first < pages.size(); first += count) {
    for (std::uint64_t i = 0; i < count; ++i) {
      std::swap(all_pages_[i], all_pages_[i + scramble(counter_++) % (all_pages_.size() - i)]);
      pages[first + i] = all_pages_[i];
    }
  }
}

}  // namespace yonder::bench

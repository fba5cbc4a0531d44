#include "bench/pool.hpp"

#include <algorithm>
#include <cstring>

#include "base/bytes.hpp"
#include "cli/interrupt.hpp"
#include "cli/quantity.hpp"

namespace yonder::bench {
namespace {

constexpr std::uint64_t window_size = 4 * cli::mib;
constexpr std::uint64_t word_size = sizeof(std::uint64_t);

void write_pattern(std::uint64_t offset, std::span<std::byte> to) {
  while (!to.empty()) {
    const std::uint64_t skipped = offset % word_size;
    const std::uint64_t word = scramble(offset / word_size) >> (8 * skipped);
    const std::uint64_t count = std::min(word_size - skipped, to.size());
    if (count == word_size) {
      std::memcpy(to.data(), &word, word_size);  // Unlike the general case, a single store.
    } else {
      std::memcpy(to.data(), &word, count);
    }
    offset += count;
    to = to.subspan(count);
  }
}

/// Calls `visit(offset, scratch)` for one stretch after another, with host memory of that size.
template <typename Visit>
void for_each_window(std::uint64_t begin, std::uint64_t end, Visit visit) {
  base::Bytes scratch;
  for (std::uint64_t offset = begin; offset < end; offset += scratch.size()) {
    cli::throw_if_interrupted();
    scratch.resize(std::min(window_size, end - offset));
    visit(offset, scratch);
  }
}

}  // namespace

Pool::Pool(const Context& context, std::uint64_t size, Memory memory)
    : buffer_(context.allocate(size, memory)) {
  for_each_window(0, size, [&](std::uint64_t offset, base::Bytes& pattern) {
    write_pattern(offset, pattern);
    copy(buffer_.subspan(offset, pattern.size()), pattern);
  });
}

void Pool::scrub(std::span<const Placement> placements, std::uint64_t piece) const {
  for_each_window(placements.front().destination, placements.back().destination + piece,
                  [&](std::uint64_t offset, const base::Bytes& zeros) {
                    copy(buffer_.subspan(offset, zeros.size()), zeros);
                  });
}

void Pool::check(std::span<const Placement> placements, std::uint64_t piece) const {
  base::Bytes expected;
  auto next = placements.begin();
  const auto compare = [&](std::uint64_t begin, base::Bytes& found) {
    const std::uint64_t end = begin + found.size();
    expected.assign(found.size(), std::byte{0});
    for (; next != placements.end() && next->destination < end; ++next) {
      const std::uint64_t from = std::max(next->destination, begin);
      const std::uint64_t to = std::min(next->destination + piece, end);
      write_pattern(next->source + (from - next->destination),
                    std::span(expected).subspan(from - begin, to - from));
      if (next->destination + piece > end) {
        break;
      }
    }
    copy(found, buffer_.subspan(begin, found.size()));
    if (std::memcmp(found.data(), expected.data(), found.size()) != 0) {
      base::fail(ErrorCode::fabric_failure, "a transfer left a wrong byte at offset ",
                 begin + (std::ranges::mismatch(found, expected).in1 - found.begin()));
    }
  };
  for_each_window(placements.front().destination, placements.back().destination + piece, compare);
}

}  // namespace yonder::bench

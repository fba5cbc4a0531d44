#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "plan/layout.hpp"
#include "yonder/batch.hpp"

namespace yonder::plan {

/// Builds a Layout. Each add checks its ranges, merges neighbours, and adds nothing if it refuses.
class Plan {
 public:
  /// The region and the local memory that some pieces lie in, with their numbers for a Run.
  struct Ends {
    const Descriptor& region;
    Span local;
    std::uint32_t remote = 0;
    std::uint32_t buffer = 0;
  };

  static constexpr std::uint64_t max_pieces = std::uint64_t{1} << 26;

  void add(const Ends& ends, std::span<const Piece> pieces);
  /// This takes the same time and memory for any number of rows.
  void add(const Ends& ends, const Strided& pieces);
  void add_pages(const Ends& ends, std::uint64_t page_size,
                 std::span<const std::uint64_t> remote_pages,
                 std::span<const std::uint64_t> local_pages);
  void clear() noexcept;

  [[nodiscard]] Layout layout() const { return {runs_, segments_, bytes_}; }
  [[nodiscard]] std::uint64_t piece_count() const { return pieces_; }

 private:
  template <typename Pieces>
  void check(const Ends& ends, const Pieces& pieces) const;
  template <typename Pieces>
  void add_listed(const Ends& ends, const Pieces& pieces);

  std::vector<Run> runs_;
  std::vector<Segment> segments_;
  std::uint64_t pieces_ = 0;
  std::uint64_t bytes_ = 0;
};

}  // namespace yonder::plan

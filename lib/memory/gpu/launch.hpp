#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "memory/device.hpp"
#include "memory/gpu/copy_kernel.hpp"
#include "memory/range.hpp"

namespace yonder::memory::gpu {

static_assert(sizeof(Copy) == sizeof(kernel::Piece) &&
              offsetof(Copy, from) == offsetof(kernel::Piece, from) &&
              offsetof(Copy, size) == offsetof(kernel::Piece, size));

struct Launch {
  kernel::Job job;
  unsigned groups;  ///< The grid's x.
  unsigned slices;  ///< The grid's y.
};

/// Shapes the grid by the average piece, so that the kernel starts before the list is looked at.
/// `copies` is not empty.
inline Launch plan_launch(std::span<const Copy> copies, std::uint64_t total) {
  constexpr std::uint64_t blocks_to_fill_a_gpu = 1024;
  constexpr std::uint64_t most_tiles_per_block = 32;
  constexpr std::uint64_t most_slices = 65535;
  // A block takes several times as long over this as the driver takes to start a copy of its own.
  constexpr std::uint64_t largest_slice = 256U << 10U;

  const std::uint64_t tiles_per_piece =
      std::max<std::uint64_t>(divide_up(total / copies.size(), kernel::tile_size), 1);
  const std::uint64_t tiles_per_block =
      std::clamp<std::uint64_t>(tiles_per_piece * copies.size() / blocks_to_fill_a_gpu,
                                kernel::teams_per_block, most_tiles_per_block);
  const std::uint64_t group =
      std::clamp<std::uint64_t>(tiles_per_block / tiles_per_piece, 1, kernel::largest_group);
  const std::uint64_t slices = std::min(divide_up(tiles_per_piece, tiles_per_block), most_slices);
  return {.job = {.pieces = reinterpret_cast<const kernel::Piece*>(copies.data()),
                  .count = copies.size(),
                  .largest = slices * largest_slice,
                  .group = group},
          .groups = static_cast<unsigned>(divide_up(copies.size(), group)),
          .slices = static_cast<unsigned>(slices)};
}

}  // namespace yonder::memory::gpu

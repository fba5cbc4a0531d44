#include "memory/gpu/list_copier.hpp"

#include <algorithm>
#include <bit>
#include <cstddef>

#include "memory/gpu/copy_kernel.hpp"
#include "memory/range.hpp"

namespace yonder::memory::gpu {
namespace {

static_assert(sizeof(Copy) == sizeof(kernel::CopyEntry) &&
              offsetof(Copy, from) == offsetof(kernel::CopyEntry, from) &&
              offsetof(Copy, size) == offsetof(kernel::CopyEntry, size));

static_assert(kernel::most_axes == base::most_axes);

constexpr std::uint64_t blocks_to_fill_a_gpu = 1024;
constexpr std::uint64_t most_blocks_y = 65535;
/// One block takes about as long to copy this much as a second kernel launch takes.
constexpr std::uint64_t most_bytes_per_block = 256U << 10U;

std::uint64_t tiles_in(std::uint64_t size) {
  return std::max<std::uint64_t>(divide_up(size, kernel::tile_size), 1);
}

unsigned blocks_for(std::uint64_t tiles, std::uint64_t tiles_per_block) {
  return static_cast<unsigned>(std::min(divide_up(tiles, tiles_per_block), most_blocks_y));
}

bool have_same_shape(const StridedCopy& one, const StridedCopy& other) {
  const base::Grid& grid = one.window.grid;
  const auto same_from = [&](unsigned axis, const auto& left, const auto& right) {
    return std::equal(left.begin() + axis, left.begin() + grid.rank, right.begin() + axis);
  };
  return grid.piece_bytes == other.window.grid.piece_bytes && grid.rank == other.window.grid.rank &&
         same_from(1, grid.counts, other.window.grid.counts) &&
         same_from(0, one.to.strides, other.to.strides) &&
         same_from(0, one.from.strides, other.from.strides);
}

/// Returns the widest load that every address and size of the copies is aligned for.
unsigned unit_of(std::span<const StridedCopy> copies) {
  const StridedCopy& first = copies.front();
  std::uint64_t bits = kernel::vector_size | first.window.grid.piece_bytes;
  for (unsigned axis = 0; axis < first.window.grid.rank; ++axis) {
    bits |= first.to.strides.at(axis) | first.from.strides.at(axis);
  }
  for (const StridedCopy& copy : copies) {
    bits |= copy.to.origin | copy.from.origin | copy.window.skip | copy.window.bytes;
  }
  return 1U << static_cast<unsigned>(std::countr_zero(bits));
}

kernel::StridedAxis axis_of(std::uint64_t count, std::uint64_t to_stride,
                            std::uint64_t from_stride) {
  const auto shift = static_cast<unsigned>(std::bit_width(count - 1));
  const std::uint64_t multiplier = (((std::uint64_t{1} << shift) - count) << 32U) / count + 1;
  return {to_stride, from_stride, static_cast<unsigned>(count), static_cast<unsigned>(multiplier),
          shift};
}

/// Describes copies of one shape to the kernel, and returns how many blocks they take.
unsigned describe(std::span<const StridedCopy> copies, kernel::StridedArguments& arguments) {
  const StridedCopy& first = copies.front();
  const base::Grid& grid = first.window.grid;
  const unsigned unit = arguments.unit = unit_of(copies);
  const std::uint64_t row_units = grid.row_bytes() / unit;
  arguments.row = axis_of(row_units, first.to.strides[0], first.from.strides[0]);
  arguments.rank = grid.rank;
  arguments.axes[0] = axis_of(grid.piece_bytes / unit, unit, unit);
  for (unsigned axis = 1; axis < grid.rank; ++axis) {
    const unsigned from_outside = grid.rank - axis;
    arguments.axes[axis] = axis_of(grid.counts.at(from_outside), first.to.strides.at(from_outside),
                                   first.from.strides.at(from_outside));
  }

  std::uint64_t units = 0;
  bool picks_rows = false;
  for (const StridedCopy& copy : copies) {
    units += copy.window.bytes / unit;
    picks_rows |= copy.to.rows != nullptr || copy.from.rows != nullptr;
  }
  constexpr std::uint64_t round = std::uint64_t{kernel::block_size} * kernel::vectors_per_thread;
  constexpr std::uint64_t most_rounds = 4;
  const std::uint64_t rounds =
      std::clamp<std::uint64_t>(units / round / blocks_to_fill_a_gpu, 1, most_rounds);
  // Each thread fetches the numbers of one row at most.
  arguments.block_units = static_cast<unsigned>(
      std::min(rounds * round, picks_rows ? (kernel::block_size - 1) * row_units : UINT64_MAX));

  unsigned blocks = 0;
  arguments.part_count = 0;
  for (const auto& [window, to, from] : copies) {
    arguments.parts[arguments.part_count++] = {
        to.origin,
        from.origin,
        to.rows,
        from.rows,
        static_cast<unsigned>(window.skip / unit),
        static_cast<unsigned>((window.skip + window.bytes) / unit),
        blocks};
    blocks += static_cast<unsigned>(divide_up(window.bytes / unit, arguments.block_units));
  }
  return blocks;
}

}  // namespace

ListCopier::ListCopier(Driver& driver) : ListCopier(driver, driver.load_kernels()) {}

ListCopier::ListCopier(Driver& driver, NativeModule code)
    : driver_(driver),
      copy_all_(driver.find_kernel(code, "yonder_copy_all")),
      copy_outliers_(driver.find_kernel(code, "yonder_copy_outliers")),
      copy_strided_(driver.find_kernel(code, "yonder_copy_strided")) {}

// The grid is sized for the average piece, so that the GPU is already working while the CPU scans
// the list for outliers.
void ListCopier::run(NativeStream stream, std::span<const Copy> copies, std::uint64_t total,
                     const unsigned* stop) const {
  const std::uint64_t tiles_per_piece = tiles_in(total / copies.size());
  const std::uint64_t tiles_per_block =
      std::clamp<std::uint64_t>(tiles_per_piece * copies.size() / blocks_to_fill_a_gpu,
                                kernel::teams_per_block, kernel::largest_group);
  const unsigned blocks_y = blocks_for(tiles_per_piece, tiles_per_block);
  kernel::CopyArguments arguments{
      .pieces = reinterpret_cast<const kernel::CopyEntry*>(copies.data()),
      .count = copies.size(),
      .largest = blocks_y * most_bytes_per_block,
      .group = std::max<std::uint64_t>(tiles_per_block / tiles_per_piece, 1),
      .stop = stop};
  const auto groups = static_cast<unsigned>(divide_up(arguments.count, arguments.group));
  driver_.launch(stream, copy_all_, {groups, blocks_y, kernel::block_size}, &arguments);
  if (total > arguments.largest) {
    run_outliers(stream, copies, arguments.largest, stop);
  }
}

void ListCopier::run(NativeStream stream, std::span<const StridedCopy> copies,
                     const unsigned* stop) const {
  kernel::StridedArguments arguments{};
  arguments.stop = stop;
  while (!copies.empty()) {
    std::size_t count = 1;
    while (count < std::min<std::size_t>(copies.size(), kernel::most_parts) &&
           have_same_shape(copies.front(), copies[count])) {
      ++count;
    }
    const unsigned blocks = describe(copies.first(count), arguments);
    driver_.launch(stream, copy_strided_, {blocks, 1, kernel::block_size}, &arguments);
    copies = copies.subspan(count);
  }
}

// The outliers are passed as the kernel's argument, so no second pinned list has to be kept alive.
void ListCopier::run_outliers(NativeStream stream, std::span<const Copy> copies,
                              std::uint64_t above, const unsigned* stop) const {
  kernel::Outliers outliers{.pieces = {}, .stop = stop};
  unsigned count = 0;
  std::uint64_t largest = 0;
  const auto launch = [&] {
    const unsigned blocks_y = std::min<unsigned>(
        blocks_for(tiles_in(largest), kernel::teams_per_block), blocks_to_fill_a_gpu);
    driver_.launch(stream, copy_outliers_, {count, blocks_y, kernel::block_size}, &outliers);
    count = 0;
    largest = 0;
  };
  for (const Copy& copy : copies) {
    if (copy.size > above) {
      outliers.pieces[count++] = std::bit_cast<kernel::CopyEntry>(copy);
      largest = std::max(largest, copy.size);
      if (count == kernel::most_outliers) {
        launch();
      }
    }
  }
  if (count > 0) {
    launch();
  }
}

}  // namespace yonder::memory::gpu

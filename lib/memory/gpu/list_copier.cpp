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

constexpr std::uint64_t blocks_to_fill_a_gpu = 1024;
constexpr std::uint64_t most_slices = 65535;
/// One block takes about as long to copy this much as a second kernel launch takes.
constexpr std::uint64_t largest_slice = 256U << 10U;

std::uint64_t tiles_in(std::uint64_t size) {
  return std::max<std::uint64_t>(divide_up(size, kernel::tile_size), 1);
}

unsigned slices_for(std::uint64_t tiles, std::uint64_t tiles_per_block) {
  return static_cast<unsigned>(std::min(divide_up(tiles, tiles_per_block), most_slices));
}

}  // namespace

ListCopier::ListCopier(Driver& driver) : ListCopier(driver, driver.load_kernels()) {}

ListCopier::ListCopier(Driver& driver, NativeModule code)
    : driver_(driver),
      copy_all_(driver.find_kernel(code, "yonder_copy_all")),
      copy_outliers_(driver.find_kernel(code, "yonder_copy_outliers")) {}

// The grid is sized for the average piece, so that the GPU is already working while the CPU scans
// the list for outliers.
void ListCopier::run(NativeStream stream, std::span<const Copy> copies, std::uint64_t total,
                     const unsigned* stop) const {
  const std::uint64_t tiles_per_piece = tiles_in(total / copies.size());
  const std::uint64_t tiles_per_block =
      std::clamp<std::uint64_t>(tiles_per_piece * copies.size() / blocks_to_fill_a_gpu,
                                kernel::teams_per_block, kernel::largest_group);
  const unsigned slices = slices_for(tiles_per_piece, tiles_per_block);
  kernel::CopyArguments arguments{
      .pieces = reinterpret_cast<const kernel::CopyEntry*>(copies.data()),
      .count = copies.size(),
      .largest = slices * largest_slice,
      .group = std::max<std::uint64_t>(tiles_per_block / tiles_per_piece, 1),
      .stop = stop};
  const auto groups = static_cast<unsigned>(divide_up(arguments.count, arguments.group));
  driver_.launch(stream, copy_all_, {groups, slices, kernel::block_size}, &arguments);
  if (total > arguments.largest) {
    run_outliers(stream, copies, arguments.largest, stop);
  }
}

// The outliers are passed as the kernel's argument, so no second pinned list has to be kept alive.
void ListCopier::run_outliers(NativeStream stream, std::span<const Copy> copies,
                              std::uint64_t above, const unsigned* stop) const {
  kernel::Outliers outliers{.pieces = {}, .stop = stop};
  unsigned count = 0;
  std::uint64_t largest = 0;
  const auto launch = [&] {
    const unsigned slices = std::min<unsigned>(
        slices_for(tiles_in(largest), kernel::teams_per_block), blocks_to_fill_a_gpu);
    driver_.launch(stream, copy_outliers_, {count, slices, kernel::block_size}, &outliers);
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

#include "bench/mover.hpp"

#include <malloc.h>

#include <algorithm>

namespace yonder::bench {
namespace {

/// Returns the heap's size, or 0 where the C library does not report it.
std::uint64_t heap_in_use() {
#if defined(__GLIBC__) && __GLIBC__ * 100 + __GLIBC_MINOR__ >= 233
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
#else
  return 0;
#endif
}

}  // namespace

std::vector<std::string> slice_names(const Shape& shape) {
  std::vector<std::string> names;
  names.reserve(shape.regions);
  for (std::uint64_t i = 0; i < shape.regions; ++i) {
    names.push_back(slice_name(i));
  }
  return names;
}

Mover::Mover(Rig& rig, Direction operation, const PoolPair& pools, const Shape& shape)
    : rig_(rig),
      operation_(operation),
      pools_(pools),
      shape_(shape),
      local_(pools.local.buffer()),
      sampler_(shape, base::random_id()) {
  if (shape.regions > 1) {
    rig.expose_slices(pools, shape);
    slices_ = rig.peer().open_all(slice_names(shape));
  }
}

Transfer Mover::start(const PageSelection& selection, Batch& batch) const {
  if (shape_.count == 1) {
    const Span local = local_.subspan(selection.local_offset(0), shape_.piece);
    return operation_ == Direction::read ? pools_.remote.read(selection.remote_offset(0), local)
                                         : pools_.remote.write(selection.remote_offset(0), local);
  }
  batch.clear();
  const std::uint64_t hand = shape_.pieces_per_region();
  for (std::uint64_t region = 0; region < shape_.regions; ++region) {
    batch.add_pages(slices_.empty() ? pools_.remote : slices_[region],
                    local_.subspan(region * shape_.region_bytes(), shape_.region_bytes()),
                    shape_.piece, std::span(selection.remote_pages).subspan(region * hand, hand),
                    std::span(selection.local_pages).subspan(region * hand, hand));
  }
  return operation_ == Direction::read ? rig_.peer().read(batch) : rig_.peer().write(batch);
}

Duration Mover::sample() {
  const PageSelection& selection = sampler_.draw();
  return time_of([&] { start(selection, batch_).wait(); });
}

Contender Mover::as_contender(std::string name) {
  return {std::move(name), shape_.bytes(), [this] { return sample(); }};
}

Mover::Checked Mover::check() {
  Checked checked;
  rig_.check(operation_, pools_, shape_, [&](const PageSelection& selection) {
    const std::uint64_t before = heap_in_use();
    Batch batch;
    const Transfer transfer = start(selection, batch);
    const std::uint64_t running = heap_in_use();
    transfer.wait();
    checked.heap_bytes = std::max({before, running, heap_in_use()}) - before;
    checked.path = transfer.path();
  });
  return checked;
}

}  // namespace yonder::bench

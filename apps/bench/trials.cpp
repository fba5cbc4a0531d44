#include "bench/trials.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <future>

#include "bench/mover.hpp"

namespace yonder::bench {
namespace {

/// The plain loop's rate is steady long before this, and a whole shape would take it seconds.
constexpr std::uint64_t most_plain_pieces = 8192;

std::uint64_t largest_pool(const std::vector<Case>& cases, std::optional<CaseKind> kind = {}) {
  std::uint64_t size = 0;
  for (const Case& which : cases) {
    if (which.kind == kind.value_or(which.kind)) {
      size = std::max(size, which.shape.pool_bytes());
    }
  }
  return size;
}

/// The same bytes as one block, in the same pool.
Shape as_block(const Shape& shape) { return Shape::over(shape.pool_bytes(), shape.bytes()); }

/// Keeps one transfer after another going while it lives.
class Load {
 public:
  explicit Load(Mover& mover)
      : thread_(std::async(std::launch::async, [this, &mover] {
          started_ = true;
          started_.notify_one();
          do {
            mover.sample();
          } while (!stopping_);
        })) {
    started_.wait(false);
  }
  Load(const Load&) = delete;
  Load& operator=(const Load&) = delete;
  ~Load() { stopping_ = true; }

  /// Throws if a transfer failed.
  void finish() {
    stopping_ = true;
    thread_.get();
  }

 private:
  std::atomic<bool> started_ = false;
  std::atomic<bool> stopping_ = false;
  std::future<void> thread_;
};

}  // namespace

Trials::Trials(Rig& rig, const Options& options, const std::vector<Case>& cases)
    : rig_(rig), options_(options), pools_(rig.add_pools(largest_pool(cases), options.memory)) {
  const std::uint64_t size = largest_pool(cases, CaseKind::transfer);
  if (size == 0) {
    return;
  }
  host_pools_ = options.memory == Memory::host() ? &pools_ : &rig.add_pools(size, Memory::host());
  copy_destination_.emplace(rig.context(), size, options.memory);
  try {
    rig.connect_plainly(*host_pools_);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::no_provider) {
      throw;
    }
    skipped_.push_back(base::concat("plain: ", error.what()));
  }
}

Result Trials::run(const Case& which) {
  Result result;
  result.name = which.name;
  result.shape = which.shape;
  switch (which.kind) {
    case CaseKind::transfer:
      time_transfer(result);
      break;
    case CaseKind::tensors:
      time_tensors(result);
      break;
    case CaseKind::under_load:
      time_under_load(result);
      break;
  }
  result.initiator_staging = rig_.context().staging_bytes();
  result.owner_staging = rig_.owner_staging_bytes();
  return result;
}

void Trials::record(const std::vector<Contender>& contenders, Result& result) const {
  const std::vector<Timing> timings = race(contenders, options_.time_per_case);
  result.timing = timings.front();
  result.references.assign(timings.begin() + 1, timings.end());
}

Contender Trials::plain_loop(PageSampler& sampler, const Shape& shape) {
  const auto sample = [this, &sampler] {
    const PageSelection& selection = sampler.draw();
    return time_of([&] { rig_.move_plainly(options_.operation, selection); });
  };
  return {"plain", shape.bytes(), sample, [this](bool active) { rig_.set_owner_polling(active); }};
}

Contender Trials::copy_limit(PageSampler& sampler, const Shape& shape) const {
  std::byte* to = copy_destination_->buffer().data();
  const std::byte* from = pools_.local.buffer().data();
  const bool on_host = options_.memory == Memory::host();
  const auto sample = [to, from, on_host, &sampler] {
    const PageSelection& selection = sampler.draw();
    const std::uint64_t piece = selection.shape.piece;
    return time_of([&] {
      for (std::size_t i = 0; i < selection.shape.count; ++i) {
        if (on_host) {
          std::memcpy(to + selection.local_offset(i), from + selection.remote_offset(i), piece);
        } else {
          copy({to + selection.local_offset(i), piece}, {from + selection.remote_offset(i), piece});
        }
      }
    });
  };
  return {"copy", shape.bytes(), sample};
}

void Trials::time_transfer(Result& result) {
  const Shape& shape = result.shape;
  const Direction operation = options_.operation;
  const bool on_host = options_.memory == Memory::host();

  Mover mover(rig_, operation, pools_, shape);
  std::vector<Contender> contenders{mover.as_contender("yonder")};

  const Shape plain_shape =
      Shape::over(shape.pool_bytes(), shape.piece, std::min(shape.count, most_plain_pieces));
  PageSampler plain_sampler(plain_shape, base::random_id());
  if (rig_.has_plain_connection()) {
    contenders.push_back(plain_loop(plain_sampler, plain_shape));
  }

  // On a GPU, one copy call for each piece is no useful reference, because one kernel does better.
  const Shape copy_shape = on_host ? shape : as_block(shape);
  PageSampler copy_sampler(copy_shape, base::random_id());
  contenders.push_back(copy_limit(copy_sampler, copy_shape));

  std::optional<Mover> block;
  if (shape.count > 1) {
    block.emplace(rig_, operation, pools_, as_block(shape));
    contenders.push_back(block->as_contender("contiguous"));
  }

  std::optional<Mover> host;
  if (!on_host) {
    // The owner keeps one set of slices at a time, so this one stays within a single region.
    host.emplace(rig_, operation, *host_pools_,
                 Shape::over(shape.pool_bytes(), shape.piece, shape.count));
    contenders.push_back(host->as_contender("host"));
  }

  record(contenders, result);

  const Mover::Checked checked = mover.check();
  result.path = checked.path;
  result.heap_bytes = checked.heap_bytes;
  if (rig_.has_plain_connection()) {
    rig_.check(operation, *host_pools_, plain_shape, [&](const PageSelection& selection) {
      rig_.set_owner_polling(true);
      rig_.move_plainly(operation, selection);
      rig_.set_owner_polling(false);
    });
  }
}

void Trials::time_tensors(Result& result) {
  const Shape& shape = result.shape;
  const Peer& peer = rig_.peer();
  const std::vector<std::string> names = slice_names(shape);
  // Closing is not timed: the handles are dropped afterwards.
  const auto expose_and_open = [&] {
    const Duration exposing = rig_.expose_slices(pools_, shape);
    std::vector<RemoteRegion> opened;
    return exposing + time_of([&] { opened = peer.open_all(names); });
  };
  const auto open_one = [&] {
    RemoteRegion opened;
    return time_of([&] { opened = peer.open(marker_name); });
  };
  record({{"yonder", 0, expose_and_open},
          {"round_trip", 0, open_one},
          {"registration", 0, [&] { return rig_.register_slices(pools_, shape); }}},
         result);
  result.path = Mover(rig_, options_.operation, pools_, shape).check().path;
}

void Trials::time_under_load(Result& result) {
  const Shape& shape = result.shape;
  Mover large(rig_, options_.operation, pools_, Shape::over(0, shape.pool_bytes()));
  const Pool small(rig_.context(), shape.piece, options_.memory);
  const auto read_small = [&] {
    return time_of([&] { pools_.remote.read(0, small.buffer()).wait(); });
  };
  std::optional<Load> load;
  const auto set_loaded = [&](bool active) {
    if (active) {
      load.emplace(large);
    } else {
      load->finish();
    }
  };
  record({{"yonder", shape.piece, read_small, set_loaded}, {"idle", shape.piece, read_small}},
         result);

  // After this the owner's pool holds its first bytes again, even if it was written to.
  large.check();
  const std::array<Placement, 1> at_start{};
  small.scrub(at_start, shape.piece);
  const Transfer transfer = pools_.remote.read(0, small.buffer());
  transfer.wait();
  small.check(at_start, shape.piece);
  result.path = transfer.path();
}

}  // namespace yonder::bench

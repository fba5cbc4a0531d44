#pragma once

#include <atomic>
#include <memory>
#include <span>

#include "base/reason.hpp"
#include "control/remote.hpp"
#include "path/registered_block.hpp"
#include "plan/layout.hpp"

namespace yonder::path {

/// Transfers of this size would only flush the cache, so they use non-temporal stores.
constexpr std::uint64_t uncached_transfer_bytes = std::uint64_t{16} << 20;

/// What the paths know of a transfer.
struct TransferState {
  [[nodiscard]] bool bypasses_cache() const { return layout.bytes >= uncached_transfer_bytes; }

  bool write = false;
  bool allow_fallback = true;
  plan::Layout layout;
  /// The layout's runs number their regions and buffers by these.
  std::span<const std::shared_ptr<control::Remote>> remotes;
  std::span<const LocalBuffer> buffers;
  /// The lanes whose NICs are nearest to its memory.
  control::LaneMask lanes = 1;

  /// No further stage of any step is to run.
  std::atomic<bool> aborted = false;
  /// It is aborted, and can no longer wait for the peer to finish its steps.
  std::atomic<bool> overdue = false;

  // Once the transfer is queued, its scheduler's lock guards these.
  bool first_lane_only = false;
  std::uint32_t refused_paths = 0;  ///< A bit for each row of the table of paths.
  base::Reason refused_because;
};

}  // namespace yonder::path

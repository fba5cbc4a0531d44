#pragma once

#include <cstdint>

#include "path/data_path.hpp"

// The table of paths. Nothing outside it knows which paths there are.
namespace yonder::path {

/// Returns whether some path has moved the whole transfer in this thread.
bool move_at_once(const control::Terms& terms, const TransferState& transfer, PathRecord& record);

/// Lets each path do its slow work for a transfer. This can block.
void prepare(const control::Terms& terms, fabric::Registrar* registrar, TransferState& transfer);

/// How far a transfer has been cut.
struct Outlook {
  std::uint64_t bytes_left = 0;
  std::uint64_t pieces_cut = 0;
  std::uint64_t most_bytes = UINT64_MAX;
};

/// Takes the next slice off `rest`, for the first path that applies. The lane must be able to use
/// the first piece's region. Throws if a region was closed.
Choice choose(const Link& link, const TransferState& transfer, plan::Range& rest,
              const Outlook& outlook);

enum class State : std::uint8_t {
  waiting,  ///< Something will make the lane advance when it can go on.
  polling,
  merging,  ///< See Progress::merge.
  over,     ///< Its `failure` says how it went.
};

/// These run as many stages as they can without blocking, and set `progressed` if they ran any.
State advance(Step& step, bool& progressed) noexcept;
State advance(Request& request, bool& progressed) noexcept;

}  // namespace yonder::path

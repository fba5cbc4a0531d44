#pragma once

#include <cstdint>
#include <span>

#include "base/bytes.hpp"
#include "peer/grants.hpp"
#include "transfer/copier.hpp"
#include "transfer/slice.hpp"

// The pieces that an initiator asks the owner to copy.
namespace yonder::transfer {

/// With `with_sources`, each piece also says where it lies in the initiator's process.
void put_pieces(base::Writer& out, const Layout& layout, const Slice& slice, bool with_sources);

/// The other end of the copies, where the region is one end.
struct Counterpart {
  std::byte* data = nullptr;
  std::uint64_t size = 0;
  /// Set if the pieces name their own sources: the initiator's address of `data`. Otherwise they
  /// lie back to back.
  std::optional<std::uint64_t> origin;
};

/// Where a list starts, as far as that can be told before there is a slot to decode it into.
struct PieceSummary {
  memory::Device* device = nullptr;
  std::size_t count = 0;
};

// These take untrusted bytes, and throw for any piece that is not inside a granted region.

PieceSummary summarize_pieces(base::Reader in, const peer::Grants& grants, Access access);

/// Turns the pieces into copies, in `room`: from the regions for Access::read, into them otherwise.
CopyList get_pieces(base::Reader& in, const peer::Grants& grants, Access access,
                    const Counterpart& counterpart, std::span<memory::Copy> room);

}  // namespace yonder::transfer

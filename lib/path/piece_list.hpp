#pragma once

#include <cstdint>
#include <optional>

#include "base/bytes.hpp"
#include "control/grants.hpp"
#include "path/copier.hpp"
#include "path/transfer_state.hpp"
#include "plan/slice.hpp"

// Encodes and decodes the lists of pieces that an initiator asks the owner to copy.
namespace yonder::path {

struct PieceForm {
  bool with_sources = false;  ///< Each piece also says where it lies in the initiator's process.
  bool keeps_strides = false;
};

void put_pieces(base::Writer& out, const TransferState& transfer, const plan::Slice& slice,
                PieceForm form);

/// The memory that the owner copies a region's pieces to or from: a slot, or a local writer's
/// buffer.
struct Counterpart {
  std::byte* data = nullptr;
  std::uint64_t size = 0;
  /// The address that `data` has in the initiator's process. It is set if each piece carries its
  /// own source address. Otherwise the pieces lie back to back in `data`.
  std::optional<std::uint64_t> origin;
};

/// What the owner needs to know about a list to choose a slot, before it decodes the whole list.
struct PieceSummary {
  memory::Device* device = nullptr;
  std::size_t count = 0;
};

// These take untrusted bytes, and throw for any piece that is not inside a granted region.

PieceSummary summarize_pieces(base::Reader in, const control::Grants& grants, Access access);

/// Adds the pieces to `list`, as copies out of the regions for Access::read, and otherwise as
/// copies into them.
void get_pieces(base::Reader& in, const control::Grants& grants, Access access,
                const Counterpart& counterpart, CopyList& list);

}  // namespace yonder::path

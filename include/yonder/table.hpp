#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "yonder/batch.hpp"
#include "yonder/export.hpp"
#include "yonder/layout.hpp"
#include "yonder/region.hpp"
#include "yonder/span.hpp"

namespace yonder {

/// Two numbered lists of entries, one in a peer's regions and one in local memory, from which
/// select() makes batches quickly. The entries might be the pages of every layer of two KV caches.
/// Prepare the table once; each request then gives only two arrays of indices.
///
/// Each list numbers its entries from 0, in the order of adding. Adding does the slow work, such as
/// registering and mapping memory, so it can block. On the local path, a GPU region is mapped for
/// the GPU of the local memory that was added last, or, if there is none yet, that is added next. A
/// call that throws adds nothing. The local memory must stay allocated while it is in the table or
/// in one of the table's batches.
class YONDER_API Table {
 public:
  /// A contiguous range of a region or a span.
  struct Entry {
    std::uint64_t offset = 0;  ///< Bytes from the start of the region or span.
    std::uint64_t size = 0;    ///< The length in bytes.
  };

  Table() noexcept = default;
  Table(Table&&) noexcept = default;
  Table& operator=(Table&&) noexcept = default;

  /// Adds the rows of the array `there` as remote entries, and the rows of `here` as local entries.
  /// A row is all the items that share one index on the first axis. The rows of the two arrays must
  /// match as ArrayLayout describes, but their numbers may differ.
  Table& add(const RemoteRegion& remote, const ArrayLayout& there, Span local,
             const ArrayLayout& here);
  /// Adds each row of an array in the region as a remote entry.
  Table& add_remote(const RemoteRegion& remote, const ArrayLayout& rows);
  /// Adds each row of an array in `local` as a local entry.
  Table& add_local(Span local, const ArrayLayout& rows);
  /// Adds ranges of the region as remote entries.
  Table& add_remote(const RemoteRegion& remote, std::span<const Entry> entries);
  /// Adds ranges of `local` as local entries.
  Table& add_local(Span local, std::span<const Entry> entries);

  /// Returns the number of remote entries, which is the index that the next one will get.
  [[nodiscard]] std::uint64_t remote_count() const noexcept;
  /// Returns the number of local entries, which is the index that the next one will get.
  [[nodiscard]] std::uint64_t local_count() const noexcept;

  /// Returns a batch that pairs the remote entry `remote[i]` with the local entry `local[i]`, for
  /// each `i`. Each pair must match as ArrayLayout describes. Several threads may select at the
  /// same time, provided that no thread adds.
  [[nodiscard]] Batch select(std::span<const std::uint32_t> remote,
                             std::span<const std::uint32_t> local) const;
  /// Does the same with 64-bit indices.
  [[nodiscard]] Batch select(std::span<const std::uint64_t> remote,
                             std::span<const std::uint64_t> local) const;

 private:
  friend struct Internal;
  std::shared_ptr<void> state_;
};

}  // namespace yonder

#include "path/piece_list.hpp"

#include "memory/range.hpp"

namespace yonder::path {
namespace {

constexpr std::size_t plain_entry_size = sizeof(std::uint64_t) + sizeof(std::uint32_t);

std::size_t entry_size(bool with_sources) {
  return plain_entry_size + (with_sources ? sizeof(std::uint64_t) : 0);
}

template <typename T>
void store(std::byte*& at, T value) {
  std::memcpy(at, &value, sizeof value);
  at += sizeof value;
}

template <typename T>
T load(const std::byte*& at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  at += sizeof value;
  return value;
}

}  // namespace

void put_pieces(base::Writer& out, const TransferState& transfer, const plan::Slice& slice,
                bool with_sources) {
  out.count(slice.pieces);
  plan::for_each_run(transfer.layout, slice, [&](const plan::Pieces& pieces) {
    out.put(transfer.remotes[pieces.run().remote]->handle).count(pieces.count());
    std::byte* at = out.extend(pieces.count() * entry_size(with_sources));
    pieces.for_each([&](const plan::Segment& piece) {
      store(at, piece.offset);
      store(at, static_cast<std::uint32_t>(piece.size));
      if (with_sources) {
        store(at, std::uint64_t{reinterpret_cast<std::uintptr_t>(piece.local)});
      }
    });
  });
}

PieceSummary summarize_pieces(base::Reader in, const control::Grants& grants, Access access) {
  const std::size_t count = in.count(plain_entry_size);
  return {grants.require(in.get<std::uint64_t>(), access).range().device, count};
}

CopyList get_pieces(base::Reader& in, const control::Grants& grants, Access access,
                    const Counterpart& counterpart, std::span<memory::Copy> room) {
  const PieceSummary summary = summarize_pieces(in, grants, access);
  const std::size_t entry = entry_size(counterpart.origin.has_value());
  in.require(in.count(entry) <= room.size(), "it has too many pieces");
  CopyList list{room.first(summary.count)};
  for (std::span<memory::Copy> rest = list.copies; !rest.empty();) {
    const control::ExposedRegion& region = grants.require(in.get<std::uint64_t>(), access);
    const fabric::Range range = region.range();
    const std::size_t count = in.count(entry);
    in.require(count > 0 && count <= rest.size() && range.device == summary.device,
               "its pieces do not belong together");
    const std::byte* at = in.raw(count * entry).data();
    for (memory::Copy& copy : rest.first(count)) {
      const auto offset = load<std::uint64_t>(at);
      const std::uint64_t size = load<std::uint32_t>(at);
      const std::uint64_t other =
          counterpart.origin ? load<std::uint64_t>(at) - *counterpart.origin : list.bytes;
      if (!memory::fits(offset, size, range.size)) [[unlikely]] {
        base::require_inside(region.descriptor, offset, size);
      }
      in.require(memory::fits(other, size, counterpart.size),
                 "a piece lies outside its slot or source");
      // This adds integers, because `data` is null when the source is in another process.
      auto* const far_end = reinterpret_cast<std::byte*>(  // NOLINT(*-int-to-ptr)
          reinterpret_cast<std::uintptr_t>(counterpart.data) + other);
      copy = access == Access::read ? memory::Copy{far_end, range.data + offset, size}
                                    : memory::Copy{range.data + offset, far_end, size};
      list.bytes += size;
    }
    rest = rest.subspan(count);
  }
  return list;
}

}  // namespace yonder::path

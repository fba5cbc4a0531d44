#include "doctor/moves.hpp"

#include <sodium.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/text.hpp"
#include "cli/quantity.hpp"

namespace yonder::doctor {
namespace {

using cli::kib;

// No start is zero or on a page, because a NIC that loses an offset gets those right.
constexpr std::uint64_t interior_size = 7 * cli::mib;
constexpr std::uint64_t guard_size = 64 * kib;
constexpr Piece whole_block{68 * kib + 24, 20 * kib + 40, 6 * cli::mib + 1000};
constexpr std::uint64_t moved_page_size = 32 * kib;
constexpr std::uint64_t moved_pages = 128;

std::uint64_t interior_start(Role role) {
  return role == Role::owner ? 12 * kib + 64 : 36 * kib + 128;
}
bool is_paged(Move move) { return move == Move::read_pages || move == Move::write_pages; }
bool is_read(Move move) { return move == Move::read || move == Move::read_pages; }

std::vector<Piece> pieces_of(Move move) {
  if (!is_paged(move)) {
    return {whole_block};
  }
  // Multiples modulo a prime scatter the pages, and meet none twice.
  constexpr std::uint64_t prime = 211;
  static_assert((prime + 1) * moved_page_size <= interior_size && moved_pages < prime);
  std::vector<Piece> pieces;
  for (std::uint64_t page = 1; page <= moved_pages; ++page) {
    pieces.push_back({page * 37 % prime * moved_page_size, page * 101 % prime * moved_page_size,
                      moved_page_size});
  }
  return pieces;
}

std::vector<std::byte> first_contents(Role role, std::uint64_t seed) {
  std::array<unsigned char, randombytes_SEEDBYTES> key{};
  std::memcpy(key.data(), &seed, sizeof(seed));
  key.back() = static_cast<unsigned char>(role);
  std::vector<std::byte> bytes(interior_start(role) + interior_size + guard_size);
  randombytes_buf_deterministic(bytes.data(), bytes.size(), key.data());
  return bytes;
}

std::uint64_t start_of(const Piece& piece, Role role) {
  return interior_start(role) + (role == Role::owner ? piece.remote_offset : piece.local_offset);
}

}  // namespace

std::string_view to_string(Move move) {
  constexpr auto names =
      std::to_array<std::string_view>({"read", "write", "read pages", "write pages"});
  return names.at(static_cast<std::size_t>(move));
}

TrialMemory::TrialMemory(const Context& context, Memory memory, Role role, Move move,
                         std::uint64_t seed)
    : role_(role), move_(move), expected_(first_contents(role, seed)) {
  buffer_ = context.allocate(expected_.size(), memory);
  copy(buffer_, expected_);
  if (const Role source = is_read(move) ? Role::owner : Role::initiator; source != role) {
    const std::vector<std::byte> sent = first_contents(source, seed);
    arriving_ = pieces_of(move);
    for (const Piece& piece : arriving_) {
      std::memcpy(&expected_[start_of(piece, role)], &sent[start_of(piece, source)], piece.size);
    }
  }
}

Span TrialMemory::interior() const { return buffer_.subspan(interior_start(role_), interior_size); }

Transfer TrialMemory::start(const Peer& peer, const RemoteRegion& remote,
                            const TransferOptions& options) const {
  if (is_paged(move_)) {
    Batch batch;
    batch.add(remote, interior(), pieces_of(move_));
    return is_read(move_) ? peer.read(batch, options) : peer.write(batch, options);
  }
  const Span local = interior().subspan(whole_block.local_offset, whole_block.size);
  return is_read(move_) ? remote.read(whole_block.remote_offset, local, options)
                        : remote.write(whole_block.remote_offset, local, options);
}

std::string TrialMemory::find_damage() const {
  std::vector<std::byte> found(buffer_.size());
  copy(found, buffer_);
  if (found == expected_) {
    return "";
  }
  const auto count_wrong = [&](std::uint64_t start, std::uint64_t size) {
    std::uint64_t wrong = 0;
    for (std::uint64_t at = start; at < start + size; ++at) {
      wrong += found[at] != expected_[at] ? 1 : 0;
    }
    return wrong;
  };
  std::uint64_t inside = 0;
  for (const Piece& piece : arriving_) {
    inside += count_wrong(start_of(piece, role_), piece.size);
  }
  return base::concat(inside, " wrong bytes in the destination and ",
                      count_wrong(0, found.size()) - inside, " changed outside it, from byte ",
                      std::ranges::mismatch(found, expected_).in1 - found.begin(),
                      " of the allocation");
}

}  // namespace yonder::doctor

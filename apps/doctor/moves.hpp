#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "yonder/yonder.hpp"

// What a trial moves, and how both ends know the right bytes without sending them again.
namespace yonder::doctor {

enum class Move : std::uint8_t { read, write, read_pages, write_pages };
enum class Role : std::uint8_t { initiator, owner };

inline constexpr std::array all_moves{Move::read, Move::write, Move::read_pages, Move::write_pages};

/// "read", "write", "read pages" or "write pages".
std::string_view to_string(Move move);

/// One end's memory for one move. It is filled with bytes that follow from `seed`.
class TrialMemory {
 public:
  TrialMemory(const Context& context, Memory memory, Role role, Move move, std::uint64_t seed);

  /// The part that is exposed or passed to transfers. It starts well inside the allocation.
  [[nodiscard]] Span interior() const;
  /// Starts the move, on the initiator's memory.
  [[nodiscard]] Transfer start(const Peer& peer, const RemoteRegion& remote,
                               const TransferOptions& options) const;
  /// Says how the whole allocation differs from what the move should leave, or returns "".
  [[nodiscard]] std::string find_damage() const;

 private:
  Buffer buffer_;
  Role role_;
  Move move_;
  std::vector<Piece> arriving_;  ///< Empty at the end that is the source.
  std::vector<std::byte> expected_;
};

}  // namespace yonder::doctor

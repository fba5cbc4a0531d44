#pragma once

#include <array>
#include <string>

#include "base/bytes.hpp"
#include "base/random.hpp"
#include "base/socket.hpp"

namespace yonder::control {

enum class Role : std::uint8_t { dialer = 1, acceptor = 2 };

/// The two challenges of one handshake, and what is derived from them.
struct Challenges {
  using Proof = std::array<std::byte, 32>;

  base::Secret dialer{};
  base::Secret acceptor{};

  /// Shows that `author` knows the token and wrote `message` in this very handshake.
  [[nodiscard]] Proof prove(const std::string& token, Role author, base::ByteView message) const;
  [[nodiscard]] bool verify(const std::string& token, Role author, base::ByteView message,
                            const Proof& proof) const;
  /// Returns the name of `author`'s ControlPage. It covers both addresses, so a challenge that a
  /// third process relays gives a different name.
  [[nodiscard]] std::string control_page_name(Role author, const base::Address& own_end,
                                              const base::Address& other_end) const;
};

}  // namespace yonder::control

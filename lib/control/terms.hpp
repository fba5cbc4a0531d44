#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include "base/random.hpp"
#include "base/socket.hpp"
#include "control/local_peer.hpp"
#include "fabric/selection.hpp"
#include "wire/handshake.hpp"
#include "wire/limits.hpp"
#include "wire/messages.hpp"

namespace yonder::control {

/// What the first lane's handshake agreed on. It does not change once the session is ready.
struct Terms {
  [[nodiscard]] bool has(wire::Feature feature) const { return (features & feature) != 0; }
  /// Returns null if the session has no local path.
  [[nodiscard]] const LocalPeer* local() const { return local_peer ? &*local_peer : nullptr; }

  [[nodiscard]] unsigned own_nics() const { return static_cast<unsigned>(group.members.size()); }
  /// Whether transfers choose among NICs, and go on when one of them fails.
  [[nodiscard]] bool has_several_nics() const {
    return has(wire::rails) && has(wire::resets) && !local_peer && !group.offer().host_only() &&
           std::max(own_nics(), peer_nics) > 1;
  }
  /// Returns the number of an agreed lane's rail, which is the same on both sides.
  [[nodiscard]] unsigned rail_of(unsigned lane) const {
    return (first_rail + lane) % std::max({lanes, own_nics(), peer_nics});
  }

  /// Each side tries the local path, and it is used only if both succeed.
  [[nodiscard]] wire::LocalVerdict local_verdict() const {
    return {local_peer.has_value(), local_peer ? local_peer->no_read_reason() : no_local_reason};
  }
  void take_local_verdict(const wire::LocalVerdict& theirs) {
    base::Reason reason = wire::located("at the peer, ", theirs.reason);
    if (control_page) {
      control_page->close_descriptor();
    }
    if (theirs.agrees) {
      no_peer_read_reason = std::move(reason);
      return;
    }
    local_peer.reset();
    if (!no_local_reason) {
      no_local_reason = std::move(reason);
    }
  }

  base::Address address;
  std::string address_text;
  base::Secret secret{};  ///< Further lanes present this to join the session.
  std::uint64_t peer_identity = 0;
  std::uint64_t features = 0;
  std::string provider;
  fabric::NicGroup group;
  unsigned peer_nics = 1;
  unsigned first_rail = 0;
  /// The peer's data ports are at `address`, whatever host the peer takes itself to be.
  bool peer_follows_control = false;
  unsigned lanes = 1;
  std::uint64_t slot_size = 0;
  /// Why a better provider is not in use.
  base::Reason provider_fallback_reason;

  std::optional<ControlPage> control_page;
  std::optional<LocalPeer> local_peer;
  /// Why there is no local path although both sides are on one host and want it.
  base::Reason no_local_reason;
  /// Why the peer cannot copy from this process's own host memory.
  base::Reason no_peer_read_reason;
};

}  // namespace yonder::control

#pragma once

#include <memory>

#include "control/node.hpp"
#include "control/proof.hpp"
#include "control/terms.hpp"
#include "wire/channel.hpp"
#include "wire/handshake.hpp"

namespace yonder::control {

/// What both sides do in the handshake, which has four messages: hello, challenge, offer and
/// welcome.
struct Handshake {
  Handshake(Node& own_node, Role own_role, base::Fd socket)
      : node(own_node),
        role(own_role),
        channel(std::make_shared<wire::Channel>(std::move(socket))) {}

  /// Sends hello or challenge.
  void greet();
  /// Reads the other side's hello or challenge.
  void take_greeting(base::Reader& in);
  /// Sends `body` with its proof.
  void send_proven(wire::Type type, const base::Bytes& body) const;
  /// Checks the proof, and returns a reader of the body.
  base::Reader check_proof(base::Reader& in) const;

  // These three can block, and are for the first lane.
  /// Starts the terms, with this side's ControlPage if it wants the local path.
  [[nodiscard]] std::shared_ptr<Terms> propose() const;
  [[nodiscard]] wire::Profile profile(const Terms& terms) const;
  /// Sets all terms except the secret, and those that negotiation.hpp settles.
  void agree(Terms& terms, const wire::Profile& theirs) const;

  Node& node;
  Role role;
  std::shared_ptr<wire::Channel> channel;
  base::Address own_end;
  base::Address other_end;
  Challenges challenges;
};

/// Throws unless there are enough file descriptors left to open a lane. Providers that run out of
/// them give misleading errors, and the sockets provider stalls its other connections.
void require_spare_descriptors();

/// Throws the peer's error if `message` is a goodbye, and throws too if it is not of that type.
void expect(wire::Type expected, const wire::Channel::Incoming& message);

}  // namespace yonder::control

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/fd.hpp"
#include "base/socket.hpp"
#include "peer/channel.hpp"
#include "peer/neighbour.hpp"
#include "peer/proof.hpp"
#include "peer/worker.hpp"

// hello, challenge, offer, welcome: the four messages that turn a socket into a Link.
namespace yonder::peer {

class Node;
class Session;
struct Terms;

/// Dials the worker's lane of `session`, without the providers in `avoided`. Needs the lock.
void start_dialing(Worker& worker, std::shared_ptr<Session> session, base::Fd socket,
                   std::vector<std::string> avoided);

/// Greets whoever connects. Needs the lock.
void start_listening(Worker& worker, Node& node, base::Fd socket);

/// What each side tells the other about itself.
struct Profile {
  std::string host;
  std::uint8_t lanes = 1;
  bool lanes_chosen = false;
  std::uint8_t nics = 0;
  std::uint64_t slot_size = 0;
  BeaconAddress beacon;  ///< Its pid is 0 if this side does not take the local path.

  static Profile of(const Node& node, const Terms& terms);
  static Profile get(base::Reader& in);
  void put(base::Writer& out) const;
};

/// One side's state during the handshake.
struct Negotiation {
  Negotiation(Node& own_node, Role own_role, base::Fd socket)
      : node(own_node), role(own_role), channel(std::move(socket)) {}

  /// Sends hello or challenge.
  void greet();
  /// Reads the other side's hello or challenge.
  void take_greeting(base::Reader& in);
  /// Sends `body` with its proof.
  void send_proven(Channel& through, Message type, const base::Bytes& body) const;
  /// Checks the proof, and leaves `in` at the body.
  void check_proof(base::Reader& in) const;
  /// Raises this side's beacon, if it wants the local path.
  void prepare_local(Terms& terms) const;
  /// Settles all terms but the provider and the secret.
  void agree(Terms& terms, const Profile& theirs) const;

  Node& node;
  Role role;
  Channel channel;
  base::Address own_end;
  base::Address other_end;
  Challenges challenges;
};

/// Throws unless there are enough file descriptors left to open a lane. Providers that run out of
/// them give misleading errors, and sockets stalls its other connections.
void require_spare_descriptors();

/// Throws what a goodbye says, and refuses any other message than the expected one.
void expect(Message expected, const Channel::Incoming& message);

void put_offer(base::Writer& out, const fabric::Offer& offer);
fabric::Offer get_offer(base::Reader& in);

}  // namespace yonder::peer

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/fd.hpp"
#include "base/socket.hpp"
#include "peer/channel.hpp"
#include "peer/local_peer.hpp"
#include "peer/proof.hpp"
#include "peer/worker.hpp"

// The handshake turns a socket into a Link with four messages: hello, challenge, offer and welcome.
namespace yonder::peer {

class Node;
class Session;
struct SessionParameters;

/// Starts the handshake for the worker's lane of `session`, and does not offer the providers in
/// `avoided`. The caller holds the worker's lock.
void start_dialing(Worker& worker, std::shared_ptr<Session> session, base::Fd socket,
                   std::vector<std::string> avoided);

/// Accepts connections on `socket` and runs their handshakes. The caller holds the worker's lock.
void start_listening(Worker& worker, Node& node, base::Fd socket);

/// What each side tells the other about itself.
struct PeerInfo {
  std::string host;
  std::uint8_t lanes = 1;
  bool lanes_chosen = false;
  std::uint8_t nics = 0;
  std::uint64_t slot_size = 0;
  ControlPageAddress control_page;  ///< Its pid is 0 if this side does not take the local path.

  static PeerInfo of(const Node& node, const SessionParameters& parameters);
  static PeerInfo get(base::Reader& in);
  void put(base::Writer& out) const;
};

/// One side's state during the handshake.
struct Handshake {
  Handshake(Node& own_node, Role own_role, base::Fd socket)
      : node(own_node), role(own_role), channel(std::move(socket)) {}

  /// Sends hello or challenge.
  void greet();
  /// Reads the other side's hello or challenge.
  void take_greeting(base::Reader& in);
  /// Sends `body` with its proof.
  void send_proven(Channel& through, Message type, const base::Bytes& body) const;
  /// Checks the proof, and leaves `in` at the body.
  void check_proof(base::Reader& in) const;
  /// Creates this side's ControlPage, if it wants the local path.
  void prepare_local(SessionParameters& parameters) const;
  /// Sets all session parameters except the provider and the secret.
  void agree(SessionParameters& parameters, const PeerInfo& theirs) const;

  Node& node;
  Role role;
  Channel channel;
  base::Address own_end;
  base::Address other_end;
  Challenges challenges;
};

/// Throws unless there are enough file descriptors left to open a lane. Providers that run out of
/// them give misleading errors, and the sockets provider stalls its other connections.
void require_spare_descriptors();

/// Throws the peer's error if `message` is a goodbye, and throws too if it is not of that type.
void expect(Message expected, const Channel::Incoming& message);

void put_offer(base::Writer& out, const fabric::Offer& offer);
fabric::Offer get_offer(base::Reader& in);

}  // namespace yonder::peer

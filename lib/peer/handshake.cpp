#include "peer/handshake.hpp"

#include <sys/eventfd.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "peer/node.hpp"
#include "peer/session.hpp"

namespace yonder::peer {
namespace {

[[noreturn]] void refuse_stranger() {
  base::fail(ErrorCode::incompatible_peer,
             "the other side does not speak Yonder's protocol; check the port");
}

Role opposite(Role role) { return role == Role::dialer ? Role::acceptor : Role::dialer; }

unsigned agreed_lanes(const PeerInfo& ours, const PeerInfo& theirs,
                      const SessionParameters& parameters) {
  const unsigned most = std::min(ours.lanes, theirs.lanes);
  if (ours.lanes_chosen || theirs.lanes_chosen || !fabric::runs_on_nic(parameters.provider)) {
    return most;
  }
  // One connection saturates an RDMA NIC, so the default is one lane for each NIC.
  return std::clamp<unsigned>(std::max(ours.nics, theirs.nics), 1, most);
}

}  // namespace

PeerInfo PeerInfo::of(const Node& node, const SessionParameters& parameters) {
  const Settings& settings = node.settings();
  return {host_identity(),
          static_cast<std::uint8_t>(settings.lanes),
          settings.lanes_chosen,
          static_cast<std::uint8_t>(settings.nics.size()),
          settings.slot_size,
          parameters.control_page ? parameters.control_page->address() : ControlPageAddress()};
}

PeerInfo PeerInfo::get(base::Reader& in) {
  PeerInfo peer_info{std::string(in.text()), in.get<std::uint8_t>(),  in.flag(),
                     in.get<std::uint8_t>(), in.get<std::uint64_t>(), in.get<ControlPageAddress>()};
  in.require(peer_info.lanes > 0 && peer_info.slot_size >= 4096, "it offers no lane or slot");
  return peer_info;
}

void PeerInfo::put(base::Writer& out) const {
  out.text(host).put(lanes).flag(lanes_chosen).put(nics).put(slot_size).put(control_page);
}

void Handshake::greet() {
  base::Secret& challenge = role == Role::dialer ? challenges.dialer : challenges.acceptor;
  challenge = base::random_secret();
  // The version is sent twice, as the oldest and the newest that this side speaks.
  channel.begin(role == Role::dialer ? Message::hello : Message::challenge)
      .put(protocol_magic)
      .put(protocol_version)
      .put(protocol_version)
      .flag(!node.settings().token.empty())
      .put(challenge);
}

void Handshake::take_greeting(base::Reader& in) {
  if (in.rest().size() < sizeof protocol_magic || in.get<std::uint64_t>() != protocol_magic) {
    refuse_stranger();
  }
  const auto oldest = in.get<std::uint16_t>();
  const auto newest = in.get<std::uint16_t>();
  if (oldest > protocol_version || newest < protocol_version) {
    base::fail(ErrorCode::incompatible_peer, "one side speaks protocol version ", protocol_version,
               " and the other ", oldest, " to ", newest, "; upgrade the older Yonder");
  }
  const bool ours = !node.settings().token.empty();
  if (in.flag() != ours) {
    const bool owner_has_it = ours == (role == Role::acceptor);
    base::fail(ErrorCode::authentication_failed, "only the ",
               owner_has_it ? "listening" : "connecting",
               " side has a token; set the same YONDER_TOKEN on both");
  }
  (role == Role::dialer ? challenges.acceptor : challenges.dialer) = in.get<base::Secret>();
  own_end = base::Address::local_end(channel.socket().get());
  other_end = base::Address::remote_end(channel.socket().get());
}

void Handshake::send_proven(Channel& through, Message type, const base::Bytes& body) const {
  through.begin(type).put(challenges.prove(node.settings().token, role, body)).raw(body);
}

void Handshake::check_proof(base::Reader& in) const {
  const auto proof = in.get<Challenges::Proof>();
  if (!challenges.verify(node.settings().token, opposite(role), in.rest(), proof)) {
    base::fail(ErrorCode::authentication_failed,
               "the tokens differ; set the same YONDER_TOKEN on both sides");
  }
}

void Handshake::prepare_local(SessionParameters& parameters) const {
  if (!node.wants_local()) {
    return;
  }
  try {
    parameters.control_page.emplace(challenges.control_page_name(role, own_end, other_end));
  } catch (const Error& failure) {
    parameters.no_local_reason = base::reason("no local path: ", failure.what());
  }
}

void Handshake::agree(SessionParameters& parameters, const PeerInfo& theirs) const {
  const PeerInfo ours = PeerInfo::of(node, parameters);
  parameters.lanes = agreed_lanes(ours, theirs, parameters);
  parameters.slot_size = std::min(ours.slot_size, theirs.slot_size);
  if (theirs.host != ours.host) {
    parameters.no_local_reason = nullptr;
  } else if (parameters.control_page && theirs.control_page.pid != 0) {
    try {
      parameters.local_peer.emplace(
          theirs.control_page, challenges.control_page_name(opposite(role), other_end, own_end));
    } catch (const Error& failure) {
      parameters.no_local_reason = base::reason("no local path: ", failure.what());
    }
  }
  if (!parameters.local_peer) {
    parameters.control_page.reset();
  }
}

void require_spare_descriptors() {
  std::array<base::Fd, 32> spares;
  for (base::Fd& spare : spares) {
    spare.reset(eventfd(0, EFD_CLOEXEC));
    if (!spare) {
      throw base::system_error(base::concat("spare ", spares.size(), " descriptors for a lane"));
    }
  }
}

void expect(Message expected, const Channel::Incoming& message) {
  if (message.type == Message::goodbye) {
    base::Reader in(message.body);
    const Error why = get_error(in);
    // The peer's context closing is a disconnection for us.
    throw why.code() == ErrorCode::context_closed ? Error(ErrorCode::disconnected, why.what())
                                                  : why;
  }
  if (message.type != expected) {
    refuse_stranger();
  }
}

void put_offer(base::Writer& out, const fabric::Offer& offer) {
  out.text(offer.name).flag(offer.connected);
  out.put(offer.protocol).put(offer.protocol_version).put(offer.libfabric_version);
}

fabric::Offer get_offer(base::Reader& in) {
  return {std::string(in.text()), in.flag(), in.get<std::uint32_t>(), in.get<std::uint32_t>(),
          in.get<std::uint32_t>()};
}

}  // namespace yonder::peer

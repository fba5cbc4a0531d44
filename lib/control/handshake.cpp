#include "control/handshake.hpp"

#include <sys/eventfd.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"

namespace yonder::control {
namespace {

[[noreturn]] void refuse_stranger() {
  base::fail(ErrorCode::incompatible_peer,
             "the other side does not speak Yonder's protocol; check the port");
}

Role opposite(Role role) { return role == Role::dialer ? Role::acceptor : Role::dialer; }

}  // namespace

void Handshake::greet() {
  base::Secret& challenge = role == Role::dialer ? challenges.dialer : challenges.acceptor;
  challenge = base::random_secret();
  const wire::Greeting greeting{.has_token = !node.settings().token.empty(),
                                .challenge = challenge};
  channel->compose(role == Role::dialer ? wire::Type::hello : wire::Type::challenge,
                   [&](base::Writer& out) { wire::put(out, greeting); });
}

void Handshake::take_greeting(base::Reader& in) {
  if (in.rest().size() < sizeof wire::protocol_magic ||
      base::Reader(in.rest()).get<std::uint64_t>() != wire::protocol_magic) {
    refuse_stranger();
  }
  const auto greeting = wire::decode<wire::Greeting>(in);
  if (greeting.oldest > wire::protocol_version || greeting.newest < wire::protocol_version) {
    base::fail(ErrorCode::incompatible_peer, "one side speaks protocol version ",
               wire::protocol_version, " and the other ", greeting.oldest, " to ", greeting.newest,
               "; upgrade the older Yonder");
  }
  const bool ours = !node.settings().token.empty();
  if (greeting.has_token != ours) {
    const bool owner_has_it = ours == (role == Role::acceptor);
    base::fail(ErrorCode::authentication_failed, "only the ",
               owner_has_it ? "listening" : "connecting",
               " side has a token; set the same YONDER_TOKEN on both");
  }
  (role == Role::dialer ? challenges.acceptor : challenges.dialer) = greeting.challenge;
  own_end = base::Address::local_end(channel->socket().get());
  other_end = base::Address::remote_end(channel->socket().get());
}

void Handshake::send_proven(wire::Type type, const base::Bytes& body) const {
  const wire::Proven message{challenges.prove(node.settings().token, role, body), {body}};
  channel->compose(type, [&](base::Writer& out) { wire::put(out, message); });
}

base::Reader Handshake::check_proof(base::Reader& in) const {
  const auto message = wire::decode<wire::Proven>(in);
  if (!challenges.verify(node.settings().token, opposite(role), message.body.bytes,
                         message.proof)) {
    base::fail(ErrorCode::authentication_failed,
               "the tokens differ; set the same YONDER_TOKEN on both sides");
  }
  return base::Reader(message.body.bytes);
}

std::shared_ptr<Terms> Handshake::propose() const {
  auto terms = std::make_shared<Terms>();
  terms->address = other_end;
  terms->address_text = other_end.text();
  try {
    if (node.wants_local()) {
      terms->control_page.emplace(challenges.control_page_name(role, own_end, other_end),
                                  node.settings().local_directory);
    }
  } catch (const Error& failure) {
    terms->no_local_reason = base::reason("no local path: ", failure.what());
  }
  return terms;
}

wire::Profile Handshake::profile(const Terms& terms) const {
  const Settings& settings = node.settings();
  return {host_identity(),
          static_cast<std::uint8_t>(settings.lanes),
          settings.lanes_chosen,
          static_cast<std::uint8_t>(settings.nics.size()),
          settings.slot_size,
          terms.control_page ? terms.control_page->address() : wire::PageAddress(),
          {wire::all_features},
          {node.identity()}};
}

void Handshake::agree(Terms& terms, const wire::Profile& theirs) const {
  base::require_of_peer(theirs.lanes > 0 && theirs.slot_size >= 4096, "it offers no lane or slot");
  const wire::Profile ours = profile(terms);
  terms.slot_size = std::min(ours.slot_size, theirs.slot_size);
  terms.features = ours.features.value & theirs.features.value;
  // Release 0.1 does not tell its identity, so each of its connections counts as another peer.
  terms.peer_identity = theirs.identity.value != 0 ? theirs.identity.value : base::random_id();
  if (theirs.host != ours.host) {
    terms.no_local_reason = nullptr;
  } else if (terms.control_page && theirs.page.pid != 0) {
    try {
      terms.local_peer.emplace(theirs.page,
                               challenges.control_page_name(opposite(role), other_end, own_end),
                               node.settings().local_directory);
    } catch (const Error& failure) {
      terms.no_local_reason = base::reason("no local path: ", failure.what());
    }
  }
  if (!terms.local_peer) {
    terms.control_page.reset();
  }
}

void require_spare_descriptors() {
  // Two checks at once would each count the other's descriptors as taken.
  static base::PerProcess<base::Mutex> checking;
  const base::Lock lock(checking.get());
  std::array<base::Fd, 32> spares;
  for (base::Fd& spare : spares) {
    spare.reset(eventfd(0, EFD_CLOEXEC));
    if (!spare) {
      throw base::system_error(base::concat("spare ", spares.size(), " descriptors for a lane"));
    }
  }
}

void expect(wire::Type expected, const wire::Channel::Incoming& message) {
  if (message.type == wire::Type::goodbye) {
    base::Reader in(message.body);
    const Error why = wire::decode<wire::Goodbye>(in).why.value();
    // The peer's context closing is a disconnection for us.
    throw why.code() == ErrorCode::context_closed ? Error(ErrorCode::disconnected, why.what())
                                                  : why;
  }
  if (message.type != expected) {
    refuse_stranger();
  }
}

}  // namespace yonder::control

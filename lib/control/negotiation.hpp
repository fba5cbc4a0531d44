#pragma once

#include <memory>

#include "control/node.hpp"
#include "control/terms.hpp"
#include "wire/handshake.hpp"

// How the two sides of a first lane come to a provider, its rails and their lanes.
namespace yonder::control {

/// What the dialer has sent.
struct Proposal {
  wire::Offer offer;
  wire::Profile profile;
  wire::RailWish wish;
};

/// Opens the best provider that both sides have, and completes the terms. This can block.
std::shared_ptr<fabric::Rail> choose_provider(Node& node, const base::Address& interface,
                                              const Proposal& theirs, const wire::Profile& ours,
                                              Terms& terms, wire::RailPlan& plan);

/// Completes the dialer's terms with what the acceptor has chosen.
void follow_choice(const fabric::NicGroup& chosen, const wire::Profile& ours,
                   const wire::Profile& theirs, const wire::RailPlan& plan, Terms& terms);

/// Logs, once for each context, what the provider cannot promise here and that an RDMA NIC is left
/// unused. In that case it also gives the terms a reason.
void note_shortfalls(Node& node, const base::Address& interface, Terms& terms);

wire::OfferedProvider to_wire(const fabric::Offer& offer);

}  // namespace yonder::control

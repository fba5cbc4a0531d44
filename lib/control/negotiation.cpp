#include "control/negotiation.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace yonder::control {
namespace {

fabric::Offer from_wire(const wire::OfferedProvider& offer) {
  return {offer.name, offer.connected, offer.protocol, offer.protocol_version,
          offer.libfabric_version};
}

std::string describe(std::vector<std::string> names, const std::string& restriction) {
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return base::concat(names.empty() ? "none" : base::join(names, ", "),
                      restriction.empty() ? "" : base::concat(" (under ", restriction, ")"));
}

/// One connection saturates an RDMA NIC, so the default there is one lane for each NIC.
unsigned agreed_lanes(const wire::Profile& ours, const wire::Profile& theirs, const Terms& terms) {
  const unsigned most = std::min(ours.lanes, theirs.lanes);
  const bool is_rdma = terms.group.offer().is_rdma;
  if (!is_rdma || (ours.lanes_chosen && theirs.lanes_chosen)) {
    return most;
  }
  if (ours.lanes_chosen || theirs.lanes_chosen) {
    const unsigned chosen = (ours.lanes_chosen ? ours : theirs).lanes;
    return terms.has(wire::rails) ? std::min(chosen, wire::limit::lanes) : most;
  }
  return terms.has(wire::rails) ? std::max(terms.own_nics(), terms.peer_nics)
                                : std::clamp<unsigned>(std::max(ours.nics, theirs.nics), 1, most);
}

class Chooser {
 public:
  Chooser(Node& node, const Proposal& theirs, bool same_host, Terms& terms, wire::RailPlan& plan)
      : node_(node), theirs_(theirs), same_host_(same_host), terms_(terms), plan_(plan) {}

  /// Returns null if the peer has nothing that matches, or none of the group's NICs opens.
  std::shared_ptr<fabric::Rail> try_group(const fabric::NicGroup& group) {
    const std::optional<std::size_t> match = find_match(group.offer());
    if (!match) {
      return nullptr;
    }
    const std::vector<std::uint8_t>& counts = theirs_.wish.nic_counts.value;
    terms_.group = group;
    terms_.peer_nics =
        std::clamp<unsigned>(*match < counts.size() ? counts[*match] : 1, 1, fabric::max_nics);
    plan_.choice = static_cast<std::uint8_t>(*match);
    const unsigned first = terms_.has(wire::rails) ? theirs_.wish.first_rail.value : group.first;
    for (unsigned tried = 0; tried < terms_.own_nics(); ++tried) {
      terms_.first_rail = (first + tried) % std::max(terms_.own_nics(), terms_.peer_nics);
      try {
        std::shared_ptr<fabric::Rail> rail =
            node_.rails().for_lane(group.on_rail(terms_.first_rail), terms_.first_rail);
        rail->listen();
        return rail;
      } catch (const Error& failure) {
        if (tried + 1 == terms_.own_nics()) {
          problems.push_back(base::concat(group.offer().name, " did not open: ", failure.what()));
          terms_.provider_fallback_reason = base::reason(problems.back());
        }
      }
    }
    return nullptr;
  }

  std::vector<std::string> problems;
  base::Reason rdma_conflict;

 private:
  std::optional<std::size_t> find_match(const fabric::Offer& ours) {
    std::string conflict;
    const std::vector<wire::OfferedProvider>& offered = theirs_.offer.providers;
    for (std::size_t i = 0; i < std::min<std::size_t>(offered.size(), UINT8_MAX); ++i) {
      if (offered[i].name == ours.name) {
        conflict = ours.conflict_with(from_wire(offered[i]), same_host_);
        if (conflict.empty()) {
          return i;
        }
        // Release 0.1 is told the name alone, and takes its first entry of that name.
        if (!terms_.has(wire::rails)) {
          break;
        }
      }
    }
    if (!conflict.empty()) {
      problems.push_back(conflict);
      if (ours.is_rdma) {
        rdma_conflict = base::reason("RDMA is unused: ", conflict);
      }
    }
    return std::nullopt;
  }

  Node& node_;
  const Proposal& theirs_;
  const bool same_host_;
  Terms& terms_;
  wire::RailPlan& plan_;
};

}  // namespace

std::shared_ptr<fabric::Rail> choose_provider(Node& node, const base::Address& interface,
                                              const Proposal& theirs, const wire::Profile& ours,
                                              Terms& terms, wire::RailPlan& plan) {
  std::vector<fabric::NicGroup> groups = node.providers_for(interface);
  if (terms.local() != nullptr) {
    // The local path needs no NIC, and a NIC has few endpoints.
    std::stable_partition(groups.begin(), groups.end(),
                          [](const auto& group) { return !group.offer().is_rdma; });
  }
  Chooser chooser(node, theirs, theirs.profile.host == ours.host, terms, plan);
  std::vector<std::string> own_names;
  for (const fabric::NicGroup& group : groups) {
    own_names.push_back(group.offer().name);
    if (std::shared_ptr<fabric::Rail> rail = chooser.try_group(group)) {
      if (!terms.provider_fallback_reason && !group.offer().is_rdma) {
        terms.provider_fallback_reason = chooser.rdma_conflict;
      }
      terms.provider = group.offer().name;
      terms.lanes = agreed_lanes(ours, theirs.profile, terms);
      plan.lanes = static_cast<std::uint8_t>(terms.lanes);
      plan.first_rail = static_cast<std::uint8_t>(terms.first_rail);
      plan.nics = static_cast<std::uint8_t>(terms.own_nics());
      plan.follows_control = group.follows_control;
      return rail;
    }
  }
  std::vector<std::string> their_names(theirs.offer.providers.size());
  std::ranges::transform(theirs.offer.providers, their_names.begin(), &wire::OfferedProvider::name);
  const std::string restrictions = theirs.offer.restriction + node.providers().restriction();
  const char* const advice = restrictions.find("require_rdma") != std::string::npos
                                 ? "require_rdma needs an RDMA NIC on both, so run 'yonder doctor'"
                                 : "set FI_PROVIDER alike on both";
  base::fail(ErrorCode::no_provider, "no provider in common: the connecting side has ",
             describe(their_names, theirs.offer.restriction), " and the listening side has ",
             describe(own_names, node.providers().restriction()), "; ",
             chooser.problems.empty() ? advice : base::join(chooser.problems, "; "));
}

void follow_choice(const fabric::NicGroup& chosen, const wire::Profile& ours,
                   const wire::Profile& theirs, const wire::RailPlan& plan, Terms& terms) {
  terms.group = chosen;
  terms.provider = chosen.offer().name;
  if (!terms.has(wire::rails)) {
    terms.first_rail = chosen.first;
    terms.lanes = agreed_lanes(ours, theirs, terms);
    return;
  }
  base::require_of_peer(plan.lanes > 0 && plan.lanes <= wire::limit::lanes && plan.nics > 0 &&
                            plan.nics <= fabric::max_nics &&
                            plan.first_rail < std::max<unsigned>(plan.nics, terms.own_nics()),
                        "it plans for too many lanes or NICs, or for none");
  terms.lanes = plan.lanes;
  terms.first_rail = plan.first_rail;
  terms.peer_nics = plan.nics;
  terms.peer_follows_control = plan.follows_control;
}

void note_shortfalls(Node& node, const base::Address& interface, Terms& terms) {
  node.log_first_use(terms.provider);
  if (terms.group.offer().is_rdma || terms.local() != nullptr) {
    return;
  }
  const std::vector<fabric::NicGroup> groups = node.providers_for(interface);
  const fabric::NicGroup& best = groups.front();
  const std::string reason =
      best.offer().is_rdma
          ? base::concat("RDMA is unused: this side has ", best.offer().name, " on ",
                         best.nic_names(), ", but the peer does not offer it")
          : node.providers().missing_rdma_reason({interface, node.settings().nics}, groups);
  if (reason.empty()) {
    return;
  }
  if (!terms.provider_fallback_reason) {
    terms.provider_fallback_reason = base::reason(reason);
  }
  node.log_unused_rdma(base::concat("with ", terms.address_text, ", bytes go over ", terms.provider,
                                    ": ", *terms.provider_fallback_reason));
}

wire::OfferedProvider to_wire(const fabric::Offer& offer) {
  return {offer.name, offer.connected, offer.protocol, offer.protocol_version,
          offer.libfabric_version};
}

}  // namespace yonder::control

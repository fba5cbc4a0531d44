#include "fabric/selection.hpp"

#include <algorithm>
#include <array>
#include <tuple>

#include "base/text.hpp"

namespace yonder::fabric {
namespace {

constexpr auto hardware = std::to_array<std::string_view>({"cxi", "efa", "verbs", "verbs;ofi_rxm"});
/// These are in the order of their speed, and of the guarantees that they keep.
constexpr auto software = std::to_array<std::string_view>({"tcp", "tcp;ofi_rxm", "shm", "sockets"});

auto rank(const Offer& offer) {
  return std::tuple(!offer.is_rdma, std::ranges::find(hardware, offer.name) - hardware.begin(),
                    std::ranges::find(software, offer.name) - software.begin(), offer.name,
                    !offer.connected);
}

enum class Fit : std::uint8_t { same_address, same_family, other_family, no_ip, unusable };

/// Says how well an entry's address suits. Two hosts of one cluster come to the same family.
Fit fit_of(const Provider& provider, const base::Address& interface) {
  const std::string host = provider.source.host();
  if (host.empty()) {
    return provider.has_gid && !provider.nic.is_infiniband ? Fit::unusable : Fit::no_ip;
  }
  if (host == interface.host()) {
    return Fit::same_address;
  }
  if (provider.source.family() == interface.family() && !host.starts_with("fe80:")) {
    return Fit::same_family;
  }
  // A link-local address means nothing to a peer, which lacks its scope.
  return host.starts_with("fe80:") ? Fit::unusable : Fit::other_family;
}

class Selector {
 public:
  Selector(std::span<const Provider> at_interface, std::span<const Provider> anywhere,
           const Wishes& wishes)
      : at_interface_(at_interface), anywhere_(anywhere), wishes_(wishes) {}

  [[nodiscard]] NicGroup group_for(const Offer& offer) const {
    NicGroup group;
    if (wishes_.nics.empty() && !offer.is_rdma) {
      return at_control_address(offer);
    }
    for (const std::string& name : wishes_.nics.empty() ? best_names(offer) : named()) {
      if (const Provider* member = best_entry(offer, name)) {
        if (wishes_.nics.empty() && fit_of(*member, wishes_.interface) == Fit::same_address &&
            !wishes_.interface.is_loopback()) {
          group.first = static_cast<unsigned>(group.members.size());
        }
        group.members.push_back(*member);
      }
    }
    return group;
  }

 private:
  [[nodiscard]] std::vector<std::string> named() const {
    return {wishes_.nics.begin(), wishes_.nics.end()};
  }

  [[nodiscard]] const Provider* best_entry(const Offer& offer, const std::string& nic) const {
    const Provider* best = nullptr;
    Fit best_fit = Fit::unusable;
    for (const Provider& entry : anywhere_) {
      if (entry.offer == offer && entry.nic.name == nic) {
        if (const Fit fit = fit_of(entry, wishes_.interface); fit < best_fit) {
          best = &entry;
          best_fit = fit;
        }
      }
    }
    return best;
  }

  [[nodiscard]] std::vector<std::string> best_names(const Offer& offer) const {
    std::vector<Nic> usable;
    for (const Provider& entry : anywhere_) {
      if (entry.offer == offer && &entry == best_entry(offer, entry.nic.name)) {
        usable.push_back(entry.nic);
      }
    }
    std::vector<std::string> names;
    for (const Nic& nic : best_nics(std::move(usable))) {
      names.push_back(nic.name);
    }
    return names;
  }

  [[nodiscard]] NicGroup at_control_address(const Offer& offer) const {
    for (const Provider& entry : at_interface_) {
      if (entry.offer == offer && fit_of(entry, wishes_.interface) == Fit::same_address) {
        return {.members = {entry}, .follows_control = true};
      }
    }
    for (const Provider& entry : anywhere_) {
      if (entry.offer == offer && fit_of(entry, wishes_.interface) == Fit::no_ip) {
        return {.members = {entry}};
      }
    }
    return {};
  }

  std::span<const Provider> at_interface_;
  std::span<const Provider> anywhere_;
  const Wishes& wishes_;
};

/// efa's two fabrics differ in their protocol's version alone, and a peer may have either. Of a
/// provider's other forms, the best is enough.
bool is_covered(const Offer& offer, const std::vector<NicGroup>& groups) {
  return std::ranges::any_of(groups, [&](const NicGroup& group) {
    const Offer& taken = group.offer();
    return taken.name == offer.name &&
           (taken.connected != offer.connected || taken.protocol_version == offer.protocol_version);
  });
}

}  // namespace

std::vector<Nic> NicGroup::nics() const {
  std::vector<Nic> all(members.size());
  std::ranges::transform(members, all.begin(), &Provider::nic);
  return all;
}

std::string NicGroup::nic_names() const {
  std::vector<std::string> names(members.size());
  std::ranges::transform(nics(), names.begin(), &Nic::name);
  return base::join(names, ", ");
}

std::vector<NicGroup> select_providers(std::span<const Provider> at_interface,
                                       std::span<const Provider> anywhere, const Wishes& wishes) {
  std::vector<Offer> offers;
  for (const std::span<const Provider> entries : {anywhere, at_interface}) {
    for (const Provider& entry : entries) {
      if (std::ranges::count(offers, entry.offer) == 0) {
        offers.push_back(entry.offer);
      }
    }
  }
  std::ranges::stable_sort(offers, is_preferred);
  const Selector selector(at_interface, anywhere, wishes);
  std::vector<NicGroup> groups;
  for (const Offer& offer : offers) {
    if (NicGroup group = is_covered(offer, groups) ? NicGroup() : selector.group_for(offer);
        !group.members.empty()) {
      groups.push_back(std::move(group));
    }
  }
  // A connection over loopback opens nothing to the outside, unless it has no other way.
  if (wishes.interface.is_loopback() && wishes.nics.empty() &&
      std::ranges::any_of(groups, &NicGroup::follows_control)) {
    std::erase_if(groups, [](const NicGroup& group) {
      return group.offer().is_rdma && !group.members.front().source.is_loopback();
    });
  }
  return groups;
}

bool is_preferred(const Offer& left, const Offer& right) { return rank(left) < rank(right); }

bool runs_on_nic(std::string_view provider) { return std::ranges::count(hardware, provider) > 0; }

bool is_known(std::string_view provider) {
  return provider == "strict" || runs_on_nic(provider) ||
         std::ranges::count(software, provider) > 0;
}

}  // namespace yonder::fabric

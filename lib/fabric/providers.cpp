#include "fabric/providers.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/text.hpp"
#include "fabric/library.hpp"
#include "fabric/registrar.hpp"

namespace yonder::fabric {
namespace {

/// Hardware providers come first. Software providers follow, by speed and by the guarantees they
/// keep.
constexpr auto preference = std::to_array<std::string_view>(
    {"cxi", "efa", "verbs", "verbs;ofi_rxm", "tcp", "tcp;ofi_rxm", "shm", "sockets"});

std::ptrdiff_t rank(const Provider& provider) {
  return std::find(preference.begin(), preference.end(), provider.offer.name) - preference.begin();
}

Info make_hints(std::uint64_t extra_caps) {
  Info hints = duplicate(nullptr);
  hints->caps = FI_RMA | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE | extra_caps;
  // Every operation has an fi_context2, and none carries remote CQ data.
  hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_RX_CQ_DATA;
  hints->domain_attr->mr_mode = Registrar::supported_modes();
  hints->domain_attr->threading = FI_THREAD_SAFE;
  return hints;
}

/// Calls fi_getinfo, and returns null if nothing matches.
Info query(const std::string& host, const fi_info& hints) {
  const DiscoveryLock lock;
  fi_info* list = nullptr;
  const int result = library().getinfo(library().api_version, host.empty() ? nullptr : host.c_str(),
                                       nullptr, host.empty() ? 0 : FI_SOURCE, &hints, &list);
  if (result != -FI_ENODATA) {
    check(result, "fi_getinfo");
  }
  return Info(list);
}

/// Returns the provider's source address, which has no host unless the provider uses IP addresses.
base::Address source_of(const fi_info& info) {
  const bool by_ip = info.addr_format == FI_SOCKADDR || info.addr_format == FI_SOCKADDR_IN ||
                     info.addr_format == FI_SOCKADDR_IN6;
  return by_ip ? base::Address(info.src_addr, info.src_addrlen) : base::Address();
}

std::string identity_of(const fi_info& info) {
  const char* nic = info.domain_attr->name;
  return base::concat(info.fabric_attr->prov_name, " ", nic != nullptr ? nic : "", " ",
                      source_of(info).host(), " ", static_cast<int>(info.ep_attr->type));
}

/// Applies FI_PROVIDER's syntax: a list of names, where a core provider covers its layered forms.
bool admits(std::string_view filter, const std::string& name) {
  const bool negated = filter.starts_with('^');
  const auto entries = base::split(base::lower_case(filter.substr(negated ? 1 : 0)), ',');
  const std::string lower = base::lower_case(name);
  const bool listed = std::any_of(entries.begin(), entries.end(), [&](const std::string& entry) {
    return lower == entry || lower.starts_with(entry + ";") ||
           (negated && lower.ends_with(";" + entry));
  });
  return entries.empty() || listed != negated;
}

std::vector<Provider> discover(const std::string& host, const std::string& filter) {
  const Info plain = query(host, *make_hints(0));
  const Info with_devices = query(host, *make_hints(FI_HMEM));
  std::vector<Provider> found;
  for (const fi_info* info = plain.get(); info != nullptr; info = info->next) {
    const fi_ep_attr& endpoint = *info->ep_attr;
    if ((endpoint.type != FI_EP_MSG && endpoint.type != FI_EP_RDM) ||
        !admits(filter, info->fabric_attr->prov_name)) {
      continue;
    }
    Provider provider{
        .offer = {info->fabric_attr->prov_name, endpoint.type == FI_EP_MSG, endpoint.protocol,
                  endpoint.protocol_version, library().version},
        .nic = info->domain_attr->name != nullptr ? info->domain_attr->name : "",
        .identity = identity_of(*info),
        .info = duplicate(info),
        .device_info = nullptr,
    };
    for (const fi_info* twin = with_devices.get(); twin != nullptr; twin = twin->next) {
      if (!provider.device_info && identity_of(*twin) == provider.identity) {
        provider.device_info = duplicate(twin);
      }
    }
    found.push_back(std::move(provider));
  }
  std::stable_sort(found.begin(), found.end(), [](const Provider& left, const Provider& right) {
    return std::pair(rank(left), !left.offer.connected) <
           std::pair(rank(right), !right.offer.connected);
  });
  return found;
}

}  // namespace

bool runs_on_nic(std::string_view provider) {
  const auto* const first_in_software = std::find(preference.begin(), preference.end(), "tcp");
  return std::find(preference.begin(), first_in_software, provider) != first_in_software;
}

bool is_known(std::string_view provider) {
  return provider == "strict" ||
         std::find(preference.begin(), preference.end(), provider) != preference.end();
}

bool Offer::host_only() const { return protocol == FI_PROTO_SHM; }

std::string Offer::conflict_with(const Offer& other, bool same_host) const {
  if (host_only() && !same_host) {
    return base::concat(name, " works within one host only");
  }
  // shm's segment layout changes between releases without a change of its protocol number.
  const bool differs = connected != other.connected || protocol != other.protocol ||
                       protocol_version != other.protocol_version ||
                       (host_only() && libfabric_version != other.libfabric_version);
  if (differs) {
    return base::concat(name, " speaks different protocols in libfabric ",
                        version_text(libfabric_version), " and ",
                        version_text(other.libfabric_version));
  }
  return "";
}

bool Provider::confirms_delivery() const {
  // The utility providers accept the flag whatever the provider below them does.
  if (offer.layered()) {
    return false;
  }
  const Info hints = make_hints(0);
  hints->fabric_attr->prov_name = strdup(offer.name.c_str());
  hints->ep_attr->type = info->ep_attr->type;
  hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
  const Info list = query("", *hints);
  for (const fi_info* entry = list.get(); entry != nullptr; entry = entry->next) {
    if (offer.name == entry->fabric_attr->prov_name &&
        (entry->tx_attr->op_flags & FI_DELIVERY_COMPLETE) != 0) {
      return true;
    }
  }
  return false;
}

const std::vector<Provider>& Providers::on_host(const std::string& host) {
  const base::Lock lock(mutex_);
  auto known = by_host_.find(host);
  if (known == by_host_.end()) {
    known = by_host_.emplace(host, discover(host, filter_)).first;
  }
  return known->second;
}

std::vector<Provider> Providers::find(const base::Address& interface, const std::string& nic) {
  std::vector<Provider> found;
  const auto collect = [&](const std::vector<Provider>& candidates, auto suits) {
    for (const Provider& candidate : candidates) {
      const bool known = std::any_of(found.begin(), found.end(), [&](const Provider& provider) {
        return provider.offer.name == candidate.offer.name;
      });
      if (!known && suits(candidate, source_of(*candidate.info))) {
        found.push_back(candidate);
      }
    }
  };
  const std::vector<Provider>& anywhere = on_host("");
  const auto reachable = [&](const base::Address& source) {
    return source.host().empty() || source.family() == interface.family();
  };
  if (!nic.empty()) {
    collect(anywhere, [&](const Provider& provider, const base::Address& source) {
      return provider.nic == nic && reachable(source);
    });
  } else {
    const std::string host = interface.host();
    // verbs offers itself for loopback addresses, on which no RDMA device is.
    const auto is_verbs = [](const Provider& provider) {
      return provider.offer.name.starts_with("verbs");
    };
    collect(on_host(host), [&](const Provider& provider, const base::Address& source) {
      return source.host() == host && !(is_verbs(provider) && interface.is_loopback());
    });
    collect(anywhere, [&](const Provider& provider, const base::Address& source) {
      return source.host().empty() && !is_verbs(provider);
    });
    if (found.empty() && named()) {
      // An RDMA NIC was asked for, and the control connection runs over another network.
      collect(anywhere, [&](const Provider& provider, const base::Address& source) {
        return is_verbs(provider) && source.family() == interface.family() && !source.is_loopback();
      });
    }
  }
  std::stable_sort(found.begin(), found.end(), [](const Provider& left, const Provider& right) {
    return rank(left) < rank(right);
  });
  return found;
}

bool Providers::named() const { return !restriction().empty(); }

std::string Providers::restriction() const {
  std::vector<std::string> parts;
  if (const std::string variable = base::environment("FI_PROVIDER"); !variable.empty()) {
    parts.push_back("FI_PROVIDER=" + variable);
  }
  if (!filter_.empty()) {
    parts.push_back("the provider option " + base::quote(filter_));
  }
  return base::join(parts, " and ");
}

std::vector<std::string> Providers::nics() {
  std::vector<std::string> names;
  for (const Provider& provider : on_host("")) {
    if (std::find(names.begin(), names.end(), provider.nic) == names.end()) {
      names.push_back(provider.nic);
    }
  }
  return names;
}

}  // namespace yonder::fabric

#include "fabric/providers.hpp"

#include <net/if.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>

#include "base/text.hpp"
#include "fabric/library.hpp"
#include "fabric/registrar.hpp"

namespace yonder::fabric {
namespace {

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

std::string text_of(const char* text) { return text != nullptr ? text : ""; }

// efa's two fabrics have the same provider and domain names.
std::string identity_of(const fi_info& info) {
  return base::concat(info.fabric_attr->prov_name, " ", text_of(info.fabric_attr->name), " ",
                      text_of(info.domain_attr->name), " ", source_of(info).host(), " ",
                      static_cast<int>(info.ep_attr->type));
}

Nic nic_of(const fi_info& info) {
  Nic nic{.name = text_of(info.domain_attr->name)};
  if (info.nic == nullptr) {
    return nic;
  }
  if (const fi_bus_attr* bus = info.nic->bus_attr; bus != nullptr && bus->bus_type == FI_BUS_PCI) {
    const fi_pci_attr& pci = bus->attr.pci;
    std::array<char, 16> text{};
    std::snprintf(text.data(), text.size(), "%04x:%02x:%02x.%x", pci.domain_id, pci.bus_id,
                  pci.device_id, pci.function_id);
    nic.bus_id = text.data();
  } else if (runs_on_nic(info.fabric_attr->prov_name)) {
    nic.bus_id = bus_id_of_rdma_device(nic.name);
  }
  nic.bus_path = bus_path_of(nic.bus_id);
  if (const fi_link_attr* link = info.nic->link_attr) {
    nic.is_infiniband = text_of(link->network_type) == "InfiniBand";
    nic.is_down = link->state == FI_LINK_DOWN;
    nic.speed = link->speed;
  }
  return nic;
}

/// Providers such as psm3 also run over the sockets of an ordinary interface.
bool is_rdma(std::string_view provider, const Nic& nic) {
  return runs_on_nic(provider) ||
         (!is_known(provider) && !nic.bus_id.empty() && if_nametoindex(nic.name.c_str()) == 0);
}

/// Asks for entries like the provider's, with the attributes that `demand` sets.
template <typename Demand, typename Check>
bool has_entry(const Provider& provider, Demand demand, Check check) {
  const Info hints = make_hints(0);
  hints->fabric_attr->prov_name = strdup(provider.offer.name.c_str());
  hints->ep_attr->type = provider.info->ep_attr->type;
  demand(*hints);
  const Info list = query("", *hints);
  for (const fi_info* entry = list.get(); entry != nullptr; entry = entry->next) {
    if (provider.offer.name == entry->fabric_attr->prov_name && check(*entry)) {
      return true;
    }
  }
  return false;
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
    const char* name = info->fabric_attr->prov_name;
    const Nic nic = nic_of(*info);
    Provider provider{
        .offer = {name, endpoint.type == FI_EP_MSG, endpoint.protocol, endpoint.protocol_version,
                  library().version, is_rdma(name, nic)},
        .nic = nic,
        .source = source_of(*info),
        .has_gid = info->addr_format == FI_SOCKADDR_IB,
        .identity = identity_of(*info),
        .info = duplicate(info),
    };
    for (const fi_info* twin = with_devices.get(); twin != nullptr; twin = twin->next) {
      if (!provider.device_info && identity_of(*twin) == provider.identity) {
        provider.device_info = duplicate(twin);
      }
    }
    found.push_back(std::move(provider));
  }
  std::ranges::stable_sort(found, is_preferred, &Provider::offer);
  return found;
}

}  // namespace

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
  return !offer.layered() &&
         has_entry(
             *this, [](fi_info& hints) { hints.tx_attr->op_flags = FI_DELIVERY_COMPLETE; },
             [](const fi_info& entry) { return entry.tx_attr->op_flags & FI_DELIVERY_COMPLETE; });
}

bool Provider::can_queue(std::size_t operations) const {
  return has_entry(
      *this, [&](fi_info& hints) { hints.tx_attr->size = operations; },
      [&](const fi_info& entry) {
        return identity_of(entry) == identity && entry.tx_attr->size >= operations;
      });
}

const std::vector<Provider>& Providers::on_host(const std::string& host) {
  const base::Lock lock(mutex_);
  auto known = by_host_.find(host);
  if (known == by_host_.end()) {
    known = by_host_.emplace(host, discover(host, filter_)).first;
    std::erase_if(known->second,
                  [this](const Provider& entry) { return require_rdma_ && !entry.offer.is_rdma; });
  }
  return known->second;
}

std::vector<NicGroup> Providers::find(const Wishes& wishes) {
  return select_providers(on_host(wishes.interface.host()), on_host(""), wishes);
}

std::string Providers::missing_rdma_reason(const Wishes& wishes,
                                           const std::vector<NicGroup>& found) const {
  if (named() || !wishes.nics.empty() || wishes.interface.is_loopback() ||
      std::ranges::any_of(found, [](const NicGroup& group) { return group.offer().is_rdma; })) {
    return "";
  }
  const std::vector<std::string> devices = active_rdma_devices();
  return devices.empty() ? ""
                         : base::concat(
                               "RDMA is unused: libfabric has no provider with an address "
                               "for ",
                               base::join(devices, ", "), "; see 'yonder doctor'");
}

bool Providers::named() const {
  return !filter_.empty() || !base::environment("FI_PROVIDER").empty();
}

std::string Providers::restriction() const {
  std::vector<std::string> parts;
  if (const std::string variable = base::environment("FI_PROVIDER"); !variable.empty()) {
    parts.push_back("FI_PROVIDER=" + variable);
  }
  if (!filter_.empty()) {
    parts.push_back("the provider option " + base::quote(filter_));
  }
  if (require_rdma_) {
    parts.emplace_back("the option require_rdma");
  }
  return base::join(parts, " and ");
}

std::vector<std::string> Providers::nics() {
  std::vector<std::string> names;
  for (const Provider& provider : on_host("")) {
    if (std::find(names.begin(), names.end(), provider.nic.name) == names.end()) {
      names.push_back(provider.nic.name);
    }
  }
  return names;
}

std::string describe_library() {
  return base::concat("libfabric ", version_text(library().version), " from ",
                      base::printable(library().file), ", because ", library().reason);
}

}  // namespace yonder::fabric

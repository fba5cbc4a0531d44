#include "info.hpp"

#include <netinet/in.h>

#include <algorithm>
#include <string>
#include <vector>

#include "nic_attributes.hpp"
#include "settings.hpp"
#include "tcp.hpp"

namespace strict {
namespace {

// Set by a utility provider such as ofi_rxm that looks for something to layer on.
constexpr std::uint64_t kAskedByUtilityProvider = std::uint64_t{1} << 59;

constexpr std::uint64_t kMsgCaps = FI_SEND | FI_RECV;
constexpr std::uint64_t kRmaCaps = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
constexpr std::uint64_t kReachCaps = FI_LOCAL_COMM | FI_REMOTE_COMM;
constexpr std::uint64_t kHostCaps = FI_MSG | FI_RMA | kMsgCaps | kRmaCaps | kReachCaps;
constexpr std::size_t kManyObjects = 65536;

bool within(std::uint64_t asked, std::uint64_t offered) { return (asked & ~offered) == 0; }

std::uint64_t offered_caps(const Settings& settings) {
  return kHostCaps | (settings.hmem ? FI_HMEM : 0);
}

std::uint64_t granted_caps(const Settings& settings, std::uint64_t asked) {
  if ((asked & (FI_MSG | FI_RMA)) == 0) {
    asked |= asked == 0 ? offered_caps(settings) : FI_MSG | FI_RMA;
  }
  if ((asked & FI_MSG) != 0 && (asked & kMsgCaps) == 0) {
    asked |= kMsgCaps;
  }
  if ((asked & FI_RMA) != 0 && (asked & kRmaCaps) == 0) {
    asked |= kRmaCaps;
  }
  return asked | kReachCaps;
}

std::uint64_t offered_op_flags(const Settings& settings) {
  return FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE |
         (settings.delivery_complete ? FI_DELIVERY_COMPLETE : 0);
}

std::uint64_t offered_order(const Settings& settings) {
  constexpr std::uint64_t kAlways = FI_ORDER_SAS | FI_ORDER_SAW | FI_ORDER_WAW | FI_ORDER_RMA_WAW;
  constexpr std::uint64_t kReads =
      FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW;
  return kAlways | (settings.read_after_write ? kReads : 0);
}

// An attribute that the program left out asks for nothing, like one that it left zero.
template <class Attributes>
Attributes or_empty(const Attributes* attributes) {
  return attributes == nullptr ? Attributes{} : *attributes;
}

bool matches(const Settings& settings, const fi_info& hints) {
  const fi_tx_attr tx = or_empty(hints.tx_attr);
  const fi_rx_attr rx = or_empty(hints.rx_attr);
  const fi_domain_attr domain = or_empty(hints.domain_attr);
  // A program that supplies an fi_context2 has supplied an fi_context too.
  const std::uint64_t modes = hints.mode | ((hints.mode & FI_CONTEXT2) != 0 ? FI_CONTEXT : 0);
  return within(hints.caps | tx.caps | rx.caps | domain.caps, offered_caps(settings)) &&
         within(settings.mode, modes) && (settings.mr_mode & ~domain.mr_mode) == 0 &&
         within(tx.op_flags, offered_op_flags(settings)) &&
         within(tx.msg_order | rx.msg_order, offered_order(settings)) &&
         tx.size <= settings.most_tx_size && rx.size <= settings.rx_size &&
         std::max(tx.iov_limit, rx.iov_limit) <= settings.iov_limit &&
         tx.rma_iov_limit <= settings.rma_iov_limit && tx.inject_size <= settings.inject_size &&
         or_empty(hints.ep_attr).max_msg_size <= settings.max_msg_size &&
         domain.cq_data_size <= settings.cq_data_size && domain.mr_iov_limit <= 1 &&
         domain.data_progress != FI_PROGRESS_AUTO && domain.control_progress != FI_PROGRESS_AUTO;
}

void describe_queues(fi_info& info, const Settings& settings, const fi_info& hints) {
  const fi_tx_attr asked = or_empty(hints.tx_attr);
  fi_tx_attr& tx = *info.tx_attr;
  tx.caps = info.caps & ~(FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE | kReachCaps);
  tx.mode = info.mode & ~FI_RX_CQ_DATA;
  tx.op_flags = asked.op_flags;
  tx.msg_order = offered_order(settings);
  tx.inject_size = settings.inject_size;
  tx.size = asked.size != 0 ? asked.size : settings.tx_size;
  tx.iov_limit = settings.iov_limit;
  tx.rma_iov_limit = settings.rma_iov_limit;

  fi_rx_attr& rx = *info.rx_attr;
  rx.caps = info.caps & ~(FI_SEND | FI_READ | FI_WRITE | kReachCaps);
  rx.mode = info.mode;
  rx.op_flags = or_empty(hints.rx_attr).op_flags & FI_COMPLETION;
  rx.msg_order = tx.msg_order;
  rx.size = settings.rx_size;
  rx.iov_limit = settings.iov_limit;
}

void describe_domain(fi_domain_attr& domain, const Settings& settings, const fi_info& hints) {
  const fi_domain_attr asked = or_empty(hints.domain_attr);
  domain.threading = asked.threading == FI_THREAD_UNSPEC ? FI_THREAD_SAFE : asked.threading;
  domain.control_progress = FI_PROGRESS_MANUAL;
  domain.data_progress = FI_PROGRESS_MANUAL;
  domain.resource_mgmt = FI_RM_ENABLED;
  domain.av_type = asked.av_type == FI_AV_UNSPEC ? FI_AV_TABLE : asked.av_type;
  domain.mr_mode = settings.mr_mode;
  domain.mr_key_size = settings.key_size;
  domain.cq_data_size = settings.cq_data_size;
  domain.ep_cnt = settings.ep_cnt;
  domain.cq_cnt = domain.tx_ctx_cnt = domain.rx_ctx_cnt = kManyObjects;
  domain.max_ep_tx_ctx = domain.max_ep_rx_ctx = domain.mr_iov_limit = 1;
  domain.max_err_data = settings.cm_data_size;
  domain.caps = kReachCaps;
}

/// A NIC, and the tcp entry that carries its traffic.
struct Carried {
  NicSetting nic;
  const fi_info* tcp;
};

std::string interface_of(const fi_info& tcp) {
  return tcp.domain_attr->name == nullptr ? "" : tcp.domain_attr->name;
}

std::vector<Carried> list_nics(const Settings& settings, const fi_info* tcp) {
  std::vector<Carried> found;
  for (const NicSetting& nic : settings.nics) {
    for (const fi_info* each = tcp; each != nullptr; each = each->next) {
      if (interface_of(*each) == nic.interface && each->src_addrlen == sizeof(sockaddr_in)) {
        found.push_back({nic, each});
        break;
      }
    }
  }
  if (settings.nics.empty()) {
    for (; tcp != nullptr; tcp = tcp->next) {
      found.push_back({{interface_of(*tcp), std::nullopt, interface_of(*tcp)}, tcp});
    }
    // A test that takes the first entry should not listen on an outside address.
    std::stable_partition(found.begin(), found.end(),
                          [](const Carried& each) { return each.nic.name == "lo"; });
  }
  return found;
}

Info describe(const Settings& settings, const fi_info& hints, const Carried& carried,
              fi_ep_type type) {
  const fi_info& tcp = *carried.tcp;
  Info info = copy_info(nullptr);
  info->nic = make_nic_attributes(carried.nic);
  info->caps = hints.caps;
  info->mode = settings.mode;
  info->addr_format = tcp.addr_format;
  set_address(info->src_addr, info->src_addrlen, tcp.src_addr, tcp.src_addrlen);
  set_address(info->dest_addr, info->dest_addrlen, tcp.dest_addr, tcp.dest_addrlen);
  set_name(info->fabric_attr->name, tcp.fabric_attr->name);
  set_name(info->domain_attr->name, carried.nic.name.c_str());
  describe_queues(*info, settings, hints);
  describe_domain(*info->domain_attr, settings, hints);

  fi_ep_attr& endpoint = *info->ep_attr;
  endpoint.type = type;
  endpoint.protocol_version = 1;
  endpoint.max_msg_size = endpoint.max_order_waw_size = settings.max_msg_size;
  endpoint.max_order_raw_size = settings.read_after_write ? settings.max_msg_size : 0;
  endpoint.tx_ctx_cnt = endpoint.rx_ctx_cnt = 1;
  return info;
}

std::vector<Info> list_entries(const Settings& settings, const fi_info& hints, const fi_info* tcp) {
  const fi_ep_type asked = or_empty(hints.ep_attr).type;
  const char* const name = or_empty(hints.domain_attr).name;
  std::vector<Info> entries;
  for (const Carried& carried : list_nics(settings, tcp)) {
    if (name != nullptr && carried.nic.name != name) {
      continue;
    }
    for (const fi_ep_type type : {FI_EP_MSG, FI_EP_RDM}) {
      const bool offered = type == FI_EP_MSG ? settings.offers_msg : settings.offers_rdm;
      if (offered && (asked == type || asked == FI_EP_UNSPEC)) {
        entries.push_back(describe(settings, hints, carried, type));
      }
    }
  }
  return entries;
}

}  // namespace

int get_info(std::uint32_t version, const char* node, const char* service, std::uint64_t flags,
             const fi_info* hints, fi_info** result) {
  return guarded<int>([&] {
    // mr_mode has been a set of bits since 1.5.
    if ((flags & kAskedByUtilityProvider) != 0 || version < FI_VERSION(1, 5)) {
      return -FI_ENODATA;
    }
    Settings settings = read_settings();
    fi_info wanted = or_empty(hints);
    wanted.caps = granted_caps(settings, wanted.caps);
    wanted.mode = hints == nullptr ? settings.mode : hints->mode;
    settings = narrowed(settings, wanted);
    if (hints != nullptr && !matches(settings, wanted)) {
      return -FI_ENODATA;
    }
    std::vector<Info> entries =
        list_entries(settings, wanted, find_tcp(node, service, flags, hints).get());
    for (Info& entry : entries) {
      *result = entry.release();
      result = &(*result)->next;
    }
    return entries.empty() ? -FI_ENODATA : 0;
  });
}

}  // namespace strict

#include "node.hpp"

#include <poll.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

namespace strict_test {
namespace {

// Far beyond any real wait: it only turns a lost wake-up into a failure instead of a hang.
constexpr int kGiveUpMs = 60'000;

template <class Fid, class Open>
Owned<Fid> opened(const Open& open) {
  Fid* handle = nullptr;
  ok(open(&handle));
  return Owned<Fid>(handle);
}

}  // namespace

void ok(ssize_t result) {
  if (result < 0) {
    throw std::runtime_error(fi_strerror(static_cast<int>(-result)));
  }
}

Owned<fi_info> make_hints(fi_ep_type type, const char* nic) {
  Owned<fi_info> hints(fi_allocinfo());
  hints->caps = FI_RMA | FI_MSG;
  hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_RX_CQ_DATA;
  hints->ep_attr->type = type;
  hints->domain_attr->name = nic == nullptr ? nullptr : strdup(nic);
  hints->domain_attr->threading = FI_THREAD_SAFE;
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY |
                                FI_MR_ENDPOINT | FI_MR_RAW | FI_MR_HMEM;
  return hints;
}

Owned<fi_info> find(const fi_info& hints) {
  const auto version =
      std::min<std::uint32_t>(FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION), fi_version());
  fi_info* found = nullptr;
  const int result = fi_getinfo(version, "127.0.0.1", nullptr, FI_SOURCE, &hints, &found);
  return Owned<fi_info>(result == 0 ? found : nullptr);
}

Node::Node(fi_ep_type type, const char* nic) {
  const Owned<fi_info> hints = make_hints(type, nic);
  hints->caps |= FI_HMEM;
  if (info = find(*hints); !info) {
    info = find(*make_hints(type, nic));
  }
  ok(info ? 0 : -FI_ENODATA);
  fabric = opened<fid_fabric>([&](auto out) { return fi_fabric(info->fabric_attr, out, nullptr); });
  domain = opened<fid_domain>(
      [&](auto out) { return fi_domain(fabric.get(), info.get(), out, nullptr); });
  fi_eq_attr event_attributes{};
  event_attributes.wait_obj = FI_WAIT_FD;
  event_queue = opened<fid_eq>(
      [&](auto out) { return fi_eq_open(fabric.get(), &event_attributes, out, nullptr); });
  fi_cq_attr attributes{};
  attributes.format = FI_CQ_FORMAT_DATA;
  attributes.wait_obj = FI_WAIT_UNSPEC;
  queue =
      opened<fid_cq>([&](auto out) { return fi_cq_open(domain.get(), &attributes, out, this); });
  if (!is_connected_type()) {
    fi_av_attr table{};
    addresses =
        opened<fid_av>([&](auto out) { return fi_av_open(domain.get(), &table, out, this); });
    endpoint = open_endpoint(*info);
  }
}

Node::~Node() {
  for (const std::uint64_t key : mapped_keys) {
    fi_mr_unmap_key(domain.get(), key);
  }
}

Owned<fid_ep> Node::open_endpoint(fi_info& description) {
  auto result =
      opened<fid_ep>([&](auto out) { return fi_endpoint(domain.get(), &description, out, this); });
  ok(fi_ep_bind(result.get(), addresses ? &addresses->fid : &event_queue->fid, 0));
  ok(fi_ep_bind(result.get(), &queue->fid, FI_TRANSMIT | FI_RECV));
  ok(fi_enable(result.get()));
  return result;
}

Address Node::listen() {
  if (is_connected_type() && !listener) {
    listener = opened<fid_pep>(
        [&](auto out) { return fi_passive_ep(fabric.get(), info.get(), out, this); });
    ok(fi_pep_bind(listener.get(), &event_queue->fid, 0));
    ok(fi_listen(listener.get()));
  }
  Address address{};
  std::size_t size = address.size();
  ok(fi_getname(listener ? &listener->fid : &endpoint->fid, address.data(), &size));
  return address;
}

void Node::connect(const Address& address, const std::string& data) {
  if (is_connected_type()) {
    endpoint = open_endpoint(*info);
    ok(fi_connect(endpoint.get(), address.data(), data.data(), data.size()));
  } else {
    ok(fi_av_insert(addresses.get(), address.data(), 1, &peer, 0, nullptr) - 1);
  }
}

void Node::accept(const Event& request, const std::string& data) {
  endpoint = open_endpoint(*request.request);
  ok(fi_accept(endpoint.get(), data.data(), data.size()));
}

void Node::poll() {
  fi_cq_data_entry entry{};
  const ssize_t count = fi_cq_read(queue.get(), &entry, 1);
  if (count == 1) {
    finished.push_back({entry.op_context, 0, entry.flags, entry.len, entry.data});
  } else if (count == -FI_EAVAIL) {
    fi_cq_err_entry failed{};
    ok(fi_cq_readerr(queue.get(), &failed, 0));
    std::array<char, 128> text{};
    finished.push_back({failed.op_context, failed.err, failed.flags, failed.len, failed.data,
                        fi_cq_strerror(queue.get(), failed.prov_errno, failed.err_data, text.data(),
                                       text.size())});
  }

  alignas(fi_eq_cm_entry) std::array<char, 512> bytes{};
  Event event;
  const ssize_t size = fi_eq_read(event_queue.get(), &event.type, bytes.data(), bytes.size(), 0);
  if (size > 0) {
    const auto* header = reinterpret_cast<const fi_eq_cm_entry*>(bytes.data());
    event.source = header->fid;
    event.request.reset(header->info);
    event.data.assign(bytes.begin() + sizeof *header, bytes.begin() + size);
    events.push_back(std::move(event));
  } else if (size == -FI_EAVAIL) {
    fi_eq_err_entry failed{};
    ok(fi_eq_readerr(event_queue.get(), &failed, 0));
    event.source = failed.fid;
    event.error = failed.err;
    event.words = fi_eq_strerror(event_queue.get(), failed.prov_errno, failed.err_data, nullptr, 0);
    event.data.assign(static_cast<const char*>(failed.err_data), failed.err_data_size);
    events.push_back(std::move(event));
  }
}

void Node::sleep() {
  std::array queues{&queue->fid, &event_queue->fid};
  std::array<pollfd, 2> watched{};
  for (std::size_t i = 0; i < queues.size(); ++i) {
    watched[i].events = POLLIN;
    ok(fi_control(queues[i], FI_GETWAIT, &watched[i].fd));
  }
  if (fi_trywait(fabric.get(), queues.data(), queues.size()) == 0) {
    ok(::poll(watched.data(), watched.size(), kGiveUpMs) == 0 ? -FI_ETIMEDOUT : 0);
  }
}

Owned<fid_mr> Node::register_only(void* pointer, std::size_t size, std::uint64_t access,
                                  fi_hmem_iface iface) {
  const iovec range{pointer, size};
  fi_mr_attr attributes{};
  attributes.mr_iov = &range;
  attributes.iov_count = 1;
  attributes.access = access;
  attributes.requested_key = next_key++;
  attributes.iface = iface;
  fid_mr* region = nullptr;
  fi_mr_regattr(domain.get(), &attributes, 0, &region);
  return Owned<fid_mr>(region);
}

Owned<fid_mr> Node::expose(const Pages& pages, std::uint64_t access) {
  const auto iface = pages.kind() == Pages::Kind::device ? FI_HMEM_CUDA : FI_HMEM_SYSTEM;
  Owned<fid_mr> region = register_only(pages.pointer(), pages.size(), access, iface);
  ok(region ? 0 : -FI_EINVAL);
  if (demands(FI_MR_ENDPOINT)) {
    ok(fi_mr_bind(region.get(), &endpoint->fid, 0));
    ok(fi_mr_enable(region.get()));
  }
  return region;
}

fi_rma_iov Node::locate(fid_mr& region, const Pages& pages) {
  const auto address = reinterpret_cast<std::uintptr_t>(pages.pointer());
  fi_rma_iov whole{demands(FI_MR_VIRT_ADDR) ? address : 0, pages.size(), fi_mr_key(&region)};
  if (demands(FI_MR_RAW)) {
    std::vector<std::uint8_t> raw(info->domain_attr->mr_key_size);
    std::size_t size = raw.size();
    ok(fi_mr_raw_attr(&region, &whole.addr, raw.data(), &size, 0));
    ok(fi_mr_map_raw(domain.get(), whole.addr, raw.data(), size, &whole.key, 0));
    mapped_keys.push_back(whole.key);
  }
  return whole;
}

ssize_t post(Node& node, Rma rma) {
  const fi_msg_rma message{rma.local.data(),  rma.descriptors.data(), rma.local.size(), node.peer,
                           rma.remote.data(), rma.remote.size(),      rma.context,      rma.data};
  return rma.action == FI_READ ? fi_readmsg(node.endpoint.get(), &message, rma.flags)
                               : fi_writemsg(node.endpoint.get(), &message, rma.flags);
}

}  // namespace strict_test

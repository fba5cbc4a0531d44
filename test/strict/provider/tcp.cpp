#include "tcp.hpp"

#include <netinet/in.h>
#include <rdma/fi_endpoint.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

namespace strict {
namespace {

// libfabric's own layered providers pass this fi_getinfo flag to see past FI_PROVIDER. No public
// header names it; the value is the same from 1.17 to 2.6.
constexpr std::uint64_t kIncludeHiddenProviders = std::uint64_t{1} << 60;

constexpr std::size_t kMaxEventData = 256;

// fi_freeinfo releases these fields with free.
void* replaced(void* old, const void* bytes, std::size_t size) {
  void* copy = nullptr;
  if (bytes != nullptr && size != 0) {
    copy = std::malloc(size);
    if (copy == nullptr) {
      throw std::bad_alloc();
    }
    std::memcpy(copy, bytes, size);
  }
  std::free(old);
  return copy;
}

}  // namespace

std::uint32_t tcp_api_version() { return std::min<std::uint32_t>(FI_VERSION(1, 17), fi_version()); }

Info copy_info(const fi_info* info) {
  Info copy(fi_dupinfo(info));
  if (!copy) {
    throw std::bad_alloc();
  }
  return copy;
}

void set_address(void*& field, std::size_t& field_size, const void* address, std::size_t size) {
  field = replaced(field, address, size);
  field_size = field == nullptr ? 0 : size;
}

void set_name(char*& field, const char* name) {
  field = static_cast<char*>(replaced(field, name, name == nullptr ? 0 : std::strlen(name) + 1));
}

std::size_t address_size(const void* address) {
  sa_family_t family = 0;
  std::memcpy(&family, address, sizeof family);
  if (family == AF_INET) {
    return sizeof(sockaddr_in);
  }
  return family == AF_INET6 ? sizeof(sockaddr_in6) : 0;
}

Info find_tcp(const char* node, const char* service, std::uint64_t flags, const fi_info* hints) {
  const Info wanted = copy_info(nullptr);
  wanted->caps = FI_MSG;
  wanted->ep_attr->type = FI_EP_MSG;
  wanted->domain_attr->threading = FI_THREAD_SAFE;
  set_name(wanted->fabric_attr->prov_name, "tcp");
  if (hints != nullptr) {
    wanted->addr_format = hints->addr_format;
    set_address(wanted->src_addr, wanted->src_addrlen, hints->src_addr, hints->src_addrlen);
    set_address(wanted->dest_addr, wanted->dest_addrlen, hints->dest_addr, hints->dest_addrlen);
    if (hints->fabric_attr != nullptr) {
      set_name(wanted->fabric_attr->name, hints->fabric_attr->name);
    }
  }
  fi_info* found = nullptr;
  check(fi_getinfo(tcp_api_version(), node, service, flags | kIncludeHiddenProviders, wanted.get(),
                   &found));
  return Info(found);
}

Info tcp_under(const fi_info& info) {
  Info tcp = copy_info(find_tcp(nullptr, nullptr, 0, &info).get());
  if (info.src_addr != nullptr) {
    set_address(tcp->src_addr, tcp->src_addrlen, info.src_addr, info.src_addrlen);
  }
  return tcp;
}

TcpEvents::TcpEvents(fid_fabric& fabric) {
  fi_eq_attr attributes{};
  attributes.wait_obj = FI_WAIT_FD;
  fid_eq* opened = nullptr;
  check(fi_eq_open(&fabric, &attributes, &opened, nullptr));
  queue_.reset(opened);
}

void TcpEvents::subscribe(const fid* source, const Nic& nic, Handler handler) {
  subscribers_[source] = {&nic, std::move(handler)};
}

std::vector<Info> TcpEvents::unsubscribe(const fid* source) {
  subscribers_.erase(source);
  std::vector<Info> requests;
  for (Held& each : held_) {
    if (each.source == source && each.event.request) {
      requests.push_back(std::move(each.event.request));
    }
  }
  held_.remove_if([&](const Held& each) { return each.source == source; });
  return requests;
}

bool TcpEvents::is_silent(const fid* source) const {
  return subscribers_.at(source).nic->state() == LinkState::silent;
}

int TcpEvents::call(const fid* source, std::function<int()> action) {
  if (!is_silent(source)) {
    return action();
  }
  held_.push_back({source, {}, std::move(action)});
  return 0;
}

void TcpEvents::raise(const fid* source, TcpEvent event) {
  if (!subscribers_.contains(source)) {
    return;
  }
  if (is_silent(source)) {
    held_.push_back({source, std::move(event), nullptr});
    return;
  }
  // A copy, as it may change the subscriptions.
  const Handler handler = subscribers_.at(source).handler;
  handler(event);
}

bool TcpEvents::is_due() const {
  return std::ranges::any_of(held_, [&](const Held& each) { return !is_silent(each.source); });
}

void TcpEvents::dispatch() {
  if (is_due()) {
    // What is still silent goes back into the list.
    for (Held& each : std::exchange(held_, {})) {
      if (!each.action) {
        raise(each.source, std::move(each.event));
      } else if (subscribers_.contains(each.source)) {
        each.event.error = -call(each.source, std::move(each.action));
        if (each.event.error != 0) {
          raise(each.source, std::move(each.event));
        }
      }
    }
  }
  for (TcpEvent event; const fid* source = read(event);) {
    raise(source, std::exchange(event, {}));
  }
}

const fid* TcpEvents::read(TcpEvent& event) {
  alignas(fi_eq_cm_entry) std::array<std::byte, sizeof(fi_eq_cm_entry) + kMaxEventData> bytes{};
  const ssize_t size = fi_eq_read(queue_.get(), &event.type, bytes.data(), bytes.size(), 0);
  if (size == -FI_EAVAIL) {
    fi_eq_err_entry failed{};
    if (fi_eq_readerr(queue_.get(), &failed, 0) < 0) {
      return nullptr;
    }
    event.error = failed.err;
    if (const auto* data = static_cast<const std::byte*>(failed.err_data)) {
      event.data.assign(data, data + failed.err_data_size);
    }
    return failed.fid;
  }
  if (size < static_cast<ssize_t>(sizeof(fi_eq_cm_entry))) {
    return nullptr;
  }
  const auto* entry = static_cast<const fi_eq_cm_entry*>(static_cast<void*>(bytes.data()));
  if (event.type == FI_CONNREQ) {
    event.request.reset(entry->info);
  }
  event.data.assign(bytes.begin() + sizeof(fi_eq_cm_entry), bytes.begin() + size);
  return entry->fid;
}

TcpListener::TcpListener(fid_fabric& fabric, fi_info& info) {
  fid_pep* opened = nullptr;
  check(fi_passive_ep(&fabric, &info, &opened, nullptr));
  listener_.reset(opened);
}

TcpListener::~TcpListener() {
  if (events_ != nullptr) {
    for (const Info& request : events_->unsubscribe(&listener_->fid)) {
      fi_reject(listener_.get(), request->handle, nullptr, 0);
    }
  }
}

void TcpListener::listen(TcpEvents& events, const Nic& nic, TcpEvents::Handler on_request) {
  check(fi_pep_bind(listener_.get(), events.queue(), 0));
  events_ = &events;
  events.subscribe(&listener_->fid, nic, std::move(on_request));
  check(fi_listen(listener_.get()));
}

}  // namespace strict

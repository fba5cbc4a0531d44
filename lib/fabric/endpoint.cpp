#include "fabric/endpoint.hpp"

#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/signals.hpp"
#include "fabric/hang_up.hpp"
#include "fabric/state.hpp"

namespace yonder::fabric {
namespace {

/// Keeps one stalled peer from holding all of its domain's operations.
constexpr std::size_t max_operations_per_peer = 128;
constexpr std::size_t max_address_size = 256;

/// libfabric takes addresses without a size, so a short one from a peer must not be overrun.
std::array<std::byte, max_address_size + 1> padded(base::ByteView address) {
  std::array<std::byte, max_address_size + 1> result{};
  std::copy_n(address.begin(), std::min(address.size(), max_address_size), result.begin());
  return result;
}

Info with_destination(const fi_info& info, base::ByteView address) {
  auto destination = padded(address);
  fi_info view = info;
  view.dest_addr = destination.data();
  view.dest_addrlen = std::clamp(address.size(), info.src_addrlen, max_address_size);
  return duplicate(&view);
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): only loading libfabric throws, and it is loaded.
EndpointState::~EndpointState() {
  if (domain.provider_mutex && in_flight > 0) {
    // The peer would otherwise go on copying from the sources of writes that have ended here.
    domain.provider_mutex->close(std::chrono::milliseconds(250));
  }
  if (in_flight > failed_operations && must_hang_up_before_closing(domain.provider.offer)) {
    break_reads();
  }
  if (registrar != domain.registrar && registrar) {
    registrar->close();
  }
  if (domain.provider.offer.host_only()) {
    // The guard keeps fork() from running while shm holds its locks.
    const base::SignalGuard guard;
    endpoint.reset();
    addresses.reset();
  }
  endpoint.reset();
  domain.forget(*this);
}

void EndpointState::break_reads() {
  broken = true;
  std::array<std::byte, max_address_size> name{};
  std::size_t size = name.size();
  fi_getname(&endpoint->fid, name.data(), &size);
  const std::string own = base::Address(name.data(), size).text();
  if (!addresses) {
    size = name.size();
    fi_getpeer(endpoint.get(), name.data(), &size);
    peer_name.assign(name.begin(), name.end());
  }
  const std::string theirs = base::Address(peer_name.data(), peer_name.size()).text();
  hang_up([&](const base::Address& own_end, const base::Address& peer_end) {
    // For FI_EP_RDM the two names are listening addresses, and either side may have connected.
    return addresses ? own_end.text() == own || peer_end.text() == theirs
                     : own_end.text() == own && peer_end.text() == theirs;
  });
  // The provider still reads what the socket has buffered, which takes far less time than this.
  const base::Time deadline = base::after(std::chrono::milliseconds(250));
  while (in_flight > failed_operations && base::Clock::now() < deadline) {
    domain.poll();
  }
}

void EndpointState::open(fi_info& info) {
  const base::SignalGuard guard;
  endpoint = open_object<fid_ep>("fi_endpoint", [&](fid_ep** out) {
    return fi_endpoint(domain.domain.get(), &info, out, nullptr);
  });
  if (domain.events) {
    check(fi_ep_bind(endpoint.get(), &domain.events->fid, 0), "fi_ep_bind");
  } else {
    fi_av_attr attributes{};
    attributes.type = info.domain_attr->av_type;
    attributes.count = 1;
    addresses = open_object<fid_av>("fi_av_open", [&](fid_av** out) {
      return fi_av_open(domain.domain.get(), &attributes, out, nullptr);
    });
    check(fi_ep_bind(endpoint.get(), &addresses->fid, 0), "fi_ep_bind");
  }
  check(fi_ep_bind(endpoint.get(), &domain.completions->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind");
  check(fi_enable(endpoint.get()), "fi_enable");
  registrar = domain.registrar
                  ? domain.registrar
                  : std::make_shared<Registrar>(*domain.info, domain.domain.get(), endpoint.get());
  max_message = std::max<std::uint64_t>(domain.info->ep_attr->max_msg_size, 1);
  max_in_flight = std::clamp<std::size_t>(domain.info->tx_attr->size, 1, max_operations_per_peer);
}

void EndpointState::accept(fi_info& request) {
  try {
    open(request);
    const base::SignalGuard guard;
    check(fi_accept(endpoint.get(), nullptr, 0), "fi_accept");
  } catch (const Error& error) {
    fail(error);
  }
}

void EndpointState::insert_peer(base::ByteView address) {
  peer_name.assign(address.begin(), address.end());
  const base::SignalGuard guard;
  const int count = fi_av_insert(addresses.get(), padded(address).data(), 1, &peer, 0, nullptr);
  check(count == 0 ? -FI_EINVAL : count, "fi_av_insert");
}

void EndpointState::come_up() {
  std::erase(domain.connecting, this);
  try {
    fence_region =
        registrar->add({reinterpret_cast<std::byte*>(fence_words.data()), sizeof fence_words},
                       {.destination = true, .remote_read = true});
    up = true;
    observer.on_endpoint_up();
    if (has_peer_info) {
      become_usable();
    }
  } catch (const Error& error) {
    fail(error);
  }
}

void EndpointState::become_usable() {
  peer_fence = registrar->import(peer_fence_key);
  // These providers connect at the first operation. A probe takes that cost, not a user's transfer.
  if (dialer && (addresses || domain.provider.offer.name == "sockets")) {
    probe.fencing_ = true;
    enqueue(probe);
  } else {
    observer.on_endpoint_usable();
  }
}

void EndpointState::fail(const Error& error) {
  if (!std::exchange(broken, true)) {
    observer.on_endpoint_broken(error);
  }
}

void EndpointState::start(RmaRequest& request) {
  request.posted_ = 0;
  request.outstanding_ = 0;
  request.fencing_ = false;
  enqueue(request);
}

void EndpointState::enqueue(RmaRequest& request) {
  request.next_ = nullptr;
  (backlog_head == nullptr ? backlog_head : backlog_tail->next_) = &request;
  backlog_tail = &request;
  if (!listed_as_backlogged && !post_backlog()) {
    listed_as_backlogged = true;
    domain.backlogged.push_back(this);
  }
}

bool EndpointState::post_backlog() {
  const InterprocessMutex::TryLock lock(domain.provider_mutex.get());
  while (backlog_head != nullptr && !broken) {
    Operation* operation = lock && in_flight < max_in_flight ? domain.take_operation() : nullptr;
    if (operation == nullptr) {
      return false;
    }
    RmaRequest& request = *backlog_head;
    if (const ssize_t result = post_next_part(request, *operation); result != 0) {
      domain.free_operations.push_back(operation);
      if (result == -FI_EAGAIN) {
        return false;
      }
      fail(call_error(request.write ? "fi_writemsg" : "fi_readmsg", result));
      break;
    }
    operation->endpoint = this;
    operation->request = &request;
    ++request.outstanding_;
    ++in_flight;
    ++domain.in_flight;
    if (request.posted_ == request.size) {
      backlog_head = request.next_;
    }
  }
  return true;
}

ssize_t EndpointState::post_next_part(RmaRequest& request, Operation& operation) {
  const std::uint64_t size = std::min(request.size - request.posted_, max_message);
  iovec local{request.local + request.posted_, size};
  fi_rma_iov remote{request.remote_address + request.posted_, size, request.remote_key};
  void* descriptor = request.local_descriptor;
  if (request.fencing_) {
    local = {&fence_words[1], 1};
    remote = {peer_fence.base(), 1, peer_fence.key()};
    descriptor = fence_region->descriptor();
  }
  const fi_msg_rma message{&local, &descriptor, 1, peer, &remote, 1, &operation.context, 0};
  const ssize_t result =
      request.write && !request.fencing_
          ? fi_writemsg(endpoint.get(), &message,
                        FI_COMPLETION | (domain.confirms_delivery ? FI_DELIVERY_COMPLETE : 0))
          : fi_readmsg(endpoint.get(), &message, FI_COMPLETION);
  if (result == 0) {
    request.posted_ += size;
  }
  return result;
}

void EndpointState::complete(RmaRequest& request) {
  --in_flight;
  if (--request.outstanding_ > 0 || request.posted_ < request.size || broken) {
    return;
  }
  if (request.write && !domain.confirms_delivery && !request.fencing_) {
    // The completion only means that the write was sent. A read cannot overtake the write, so the
    // read's completion proves delivery.
    request.fencing_ = true;
    enqueue(request);
    return;
  }
  request.on_complete();
}

Endpoint::Endpoint(Domain& domain, Observer& observer)
    : state_(std::make_unique<EndpointState>(*domain.state_, observer)) {
  // Events of closed endpoints must be gone before this one can reuse their address.
  domain.poll_connections();
}

Endpoint::~Endpoint() = default;

base::Bytes Endpoint::connect_info() {
  EndpointState& self = *state_;
  self.cookie = base::random_secret();
  base::Bytes result;
  base::Writer out(result);
  if (self.domain.events) {
    out.blob(self.domain.listen());
    self.domain.connecting.push_back(&self);
  } else {
    self.open(*self.domain.info);
    out.blob(name_of(self.endpoint->fid));
  }
  if (self.domain.provider.offer.host_only()) {
    self.domain.provider_mutex = std::make_unique<InterprocessMutex>(self.cookie, true);
  }
  out.put(self.cookie);
  return result;
}

void Endpoint::dial(base::ByteView connect_info) {
  EndpointState& self = *state_;
  base::Reader in(connect_info);
  const base::ByteView address = in.blob();
  self.cookie = in.get<base::Secret>();
  self.dialer = true;
  if (self.domain.events) {
    // verbs resolves the route as the endpoint opens.
    self.open(*with_destination(*self.domain.info, address));
    const base::SignalGuard guard;
    check(fi_connect(self.endpoint.get(), padded(address).data(), self.cookie.data(),
                     self.cookie.size()),
          "fi_connect");
    self.domain.connecting.push_back(&self);
  } else {
    if (self.domain.provider.offer.host_only()) {
      self.domain.provider_mutex = std::make_unique<InterprocessMutex>(self.cookie, false);
    }
    self.open(*self.domain.info);
    self.insert_peer(address);
    self.come_up();
  }
}

bool Endpoint::is_up() const { return state_->up; }

base::Bytes Endpoint::endpoint_info() {
  base::Bytes result;
  base::Writer out(result);
  out.blob(state_->addresses ? name_of(state_->endpoint->fid) : base::Bytes());
  put_key(out, state_->fence_region->key());
  return result;
}

void Endpoint::set_peer_info(base::ByteView endpoint_info) {
  EndpointState& self = *state_;
  base::Reader in(endpoint_info);
  in.require(!self.has_peer_info, "the peer introduced itself twice");
  const base::ByteView address = in.blob();
  self.peer_fence_key = get_key(in);
  self.has_peer_info = true;
  if (self.up) {
    self.become_usable();
  } else if (self.addresses && !self.dialer) {
    self.insert_peer(address);
    self.come_up();
  }
}

const std::shared_ptr<Registrar>& Endpoint::registrar() const { return state_->registrar; }

void Endpoint::post(RmaRequest& request) { state_->start(request); }

bool Endpoint::busy() const { return state_->in_flight > 0 || state_->backlog_head != nullptr; }

void put_key(base::Writer& out, const RemoteKey& key) {
  out.put(key.base).put(key.key).blob(key.raw_key);
}

RemoteKey get_key(base::Reader& in) {
  return {in.get<std::uint64_t>(), in.get<std::uint64_t>(), in.copied_blob()};
}

}  // namespace yonder::fabric

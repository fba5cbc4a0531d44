#include "fabric/domain.hpp"

#include <rdma/fi_cm.h>
#include <sodium.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/signals.hpp"
#include "fabric/state.hpp"

namespace yonder::fabric {
namespace {

fi_wait_obj best_wait_object(const Offer& provider) {
  // rxm leaves a closed endpoint in the queue's wait set, and the next fi_trywait crashes.
  if (provider.layered()) {
    return FI_WAIT_NONE;
  }
  // tcp before 1.18 can wait without epoll, which costs a wake-up call in the kernel for each
  // packet.
  const bool is_old_tcp = provider.name == "tcp" && provider.libfabric_version < FI_VERSION(1, 18);
  return is_old_tcp ? FI_WAIT_POLLFD : FI_WAIT_FD;
}

}  // namespace

DomainState::DomainState(const Provider& chosen)
    : provider(chosen), confirms_delivery(chosen.confirms_delivery()) {
  const base::SignalGuard guard;
  open(provider.device_info ? *provider.device_info : *provider.info);
  // FI_HMEM turns shm's fast host copies off, so it is dropped if libfabric cannot drive a GPU.
  if (provider.device_info && provider.offer.host_only() && !Registrar::knows_gpus(domain.get())) {
    open(*provider.info);
  }
  open_completion_queue();
  if (provider.offer.connected) {
    fi_eq_attr attributes{};
    attributes.wait_obj = FI_WAIT_FD;  // Any other kind makes tcp 2.x start a thread.
    events = open_object<fid_eq>("fi_eq_open", [&](fid_eq** out) {
      return fi_eq_open(fabric.get(), &attributes, out, nullptr);
    });
  }
  if (!Registrar::is_per_endpoint(*info)) {
    registrar = std::make_shared<Registrar>(*info, domain.get(), nullptr);
  }
}

DomainState::~DomainState() {
  if (registrar) {
    registrar->close();
  }
}

void DomainState::open(const fi_info& chosen) {
  domain.reset();
  info = duplicate(&chosen);
  fabric = open_object<fid_fabric>("fi_fabric", [&](fid_fabric** out) {
    return library().fabric(info->fabric_attr, out, nullptr);
  });
  domain = open_object<fid_domain>("fi_domain", [&](fid_domain** out) {
    return fi_domain(fabric.get(), info.get(), out, nullptr);
  });
}

void DomainState::open_completion_queue() {
  int status = 0;
  for (const fi_wait_obj wait : {best_wait_object(provider.offer), FI_WAIT_NONE}) {
    // No attribute gives the largest queue that the device takes, so the size is halved until it
    // fits.
    for (max_operations = 8192; max_operations > 0; max_operations /= 2) {
      fi_cq_attr attributes{};
      attributes.size = max_operations;
      attributes.format = FI_CQ_FORMAT_CONTEXT;
      attributes.wait_obj = wait;
      fid_cq* queue = nullptr;
      status = fi_cq_open(domain.get(), &attributes, &queue, nullptr);
      if (status == 0) {
        completions.reset(queue);
        if (wait != FI_WAIT_FD || fi_control(&queue->fid, FI_GETWAIT, &wait_fd) == 0) {
          wait_object = wait;
          return;
        }
      }
      if (status != -FI_EINVAL && status != -FI_ENOMEM) {
        break;
      }
    }
  }
  throw call_error("fi_cq_open", status);
}

base::Bytes DomainState::listen() {
  if (!passive) {
    const base::SignalGuard guard;
    auto opened = open_object<fid_pep>("fi_passive_ep", [&](fid_pep** out) {
      return fi_passive_ep(fabric.get(), info.get(), out, nullptr);
    });
    check(fi_pep_bind(opened.get(), &events->fid, 0), "fi_pep_bind");
    check(fi_listen(opened.get()), "fi_listen");
    passive = std::move(opened);
  }
  return name_of(passive->fid);
}

void DomainState::on_connection_request(const fi_eq_cm_entry& entry, base::ByteView data) {
  const Info request(entry.info);
  for (EndpointState* candidate : connecting) {
    const base::Secret& cookie = candidate->cookie;
    if (!candidate->endpoint && data.size() >= cookie.size() &&
        sodium_memcmp(data.data(), cookie.data(), cookie.size()) == 0) {
      candidate->accept(*request);
      return;
    }
  }
  fi_reject(passive.get(), request->handle, nullptr, 0);
}

// This compares addresses only, because the object that an event names may have been closed since.
EndpointState* DomainState::find_connecting(const fid* object) const {
  const auto found = std::find_if(connecting.begin(), connecting.end(), [&](EndpointState* entry) {
    return entry->endpoint && &entry->endpoint->fid == object;
  });
  return found == connecting.end() ? nullptr : *found;
}

bool DomainState::poll() {
  const InterprocessMutex::TryLock lock(provider_mutex.get());
  if (!lock) {
    return false;
  }
  std::array<fi_cq_entry, 32> entries;  // NOLINT(*-member-init)
  const ssize_t count = fi_cq_read(completions.get(), entries.data(), entries.size());
  for (ssize_t i = 0; i < count; ++i) {
    auto* operation = static_cast<Operation*>(entries[static_cast<std::size_t>(i)].op_context);
    if (operation != nullptr && operation->endpoint != nullptr) {
      EndpointState& endpoint = *std::exchange(operation->endpoint, nullptr);
      free_operations.push_back(operation);
      --in_flight;
      endpoint.complete(*operation->request);
    }
  }
  if (count == -FI_EAVAIL) {
    take_failed_completion();
  } else if (count == -FI_EAGAIN && !abandoned.empty()) {
    free_operations.insert(free_operations.end(), abandoned.begin(), abandoned.end());
    abandoned.clear();
  }
  std::erase_if(backlogged, [](EndpointState* endpoint) {
    endpoint->listed_as_backlogged = !endpoint->post_backlog();
    return !endpoint->listed_as_backlogged;
  });
  return count > 0 || count == -FI_EAVAIL;
}

void DomainState::take_failed_completion() {
  fi_cq_err_entry failure{};
  if (fi_cq_readerr(completions.get(), &failure, 0) <= 0) {
    return;
  }
  // shm reports a dead peer without a context. The control connection reports it too.
  const auto* operation = static_cast<const Operation*>(failure.op_context);
  if (operation != nullptr && operation->endpoint != nullptr) {
    ++operation->endpoint->failed_operations;
    operation->endpoint->fail(
        call_error(operation->request->write ? "a write" : "a read", -std::abs(failure.err)));
  }
}

Operation* DomainState::take_operation() {
  if (free_operations.empty()) {
    return operations.size() < max_operations ? &operations.emplace_back() : nullptr;
  }
  Operation* operation = free_operations.back();
  free_operations.pop_back();
  return operation;
}

void DomainState::forget(const EndpointState& endpoint) {
  for (Operation& operation : operations) {
    if (operation.endpoint == &endpoint) {
      operation.endpoint = nullptr;
      abandoned.push_back(&operation);
      --in_flight;
    }
  }
  std::erase(connecting, &endpoint);
  std::erase(backlogged, &endpoint);
}

Domain::Domain(const Provider& provider) : state_(std::make_unique<DomainState>(provider)) {}

Domain::~Domain() = default;

const Provider& Domain::provider() const { return state_->provider; }

const std::shared_ptr<Registrar>& Domain::registrar() const { return state_->registrar; }

void Domain::listen() {
  if (state_->events) {
    state_->listen();
  }
}

bool Domain::poll() {
  if (!state_->connecting.empty()) {
    poll_connections();
  }
  return state_->poll();
}

// FI_SHUTDOWN is ignored, because the control connection and failed operations report a lost peer.
void Domain::poll_connections() {
  DomainState& self = *state_;
  while (self.events) {
    alignas(fi_eq_cm_entry) std::array<std::byte, sizeof(fi_eq_cm_entry) + 256> buffer{};
    std::uint32_t event = 0;
    const ssize_t size = fi_eq_read(self.events.get(), &event, buffer.data(), buffer.size(), 0);
    const auto& entry = *reinterpret_cast<const fi_eq_cm_entry*>(buffer.data());
    if (size == -FI_EAVAIL) {
      fi_eq_err_entry failure{};
      if (fi_eq_readerr(self.events.get(), &failure, 0) < 0) {
        return;
      }
      if (EndpointState* endpoint = self.find_connecting(failure.fid)) {
        endpoint->fail(call_error("connecting", -std::abs(failure.err)));
      }
    } else if (size < static_cast<ssize_t>(sizeof entry)) {
      return;
    } else if (event == FI_CONNREQ) {
      const auto data = std::span(buffer).first(static_cast<std::size_t>(size));
      self.on_connection_request(entry, data.subspan(sizeof entry));
    } else if (EndpointState* endpoint = self.find_connecting(entry.fid);
               endpoint != nullptr && event == FI_CONNECTED) {
      endpoint->come_up();
    }
  }
}

bool Domain::has_descriptors() const { return state_->wait_object != FI_WAIT_NONE; }

void Domain::add_descriptors(std::vector<pollfd>& watched) const {
  if (state_->wait_object == FI_WAIT_FD) {
    watched.push_back({state_->wait_fd, POLLIN, 0});
  } else if (state_->wait_object == FI_WAIT_POLLFD) {
    const std::size_t first = watched.size();
    fi_wait_pollfd wanted{0, 1, nullptr};
    do {
      watched.resize(first + wanted.nfds);
      wanted.fd = &watched[first];
    } while (fi_control(&state_->completions->fid, FI_GETWAIT, &wanted) == -FI_ETOOSMALL);
    // The first descriptor wakes threads that block inside libfabric. Only they reset it, so it
    // would stay readable here.
    watched[first].fd = -1;
  }
}

bool Domain::may_sleep() {
  fid* queue = &state_->completions->fid;
  return !has_descriptors() || fi_trywait(state_->fabric.get(), &queue, 1) != -FI_EAGAIN;
}

bool Domain::needs_polling() const {
  const DomainState& self = *state_;
  return !self.connecting.empty() || !self.backlogged.empty() ||
         (!has_descriptors() && self.in_flight > 0);
}

base::Bytes name_of(fid& object) {
  base::Bytes name(256);
  std::size_t size = name.size();
  check(fi_getname(&object, name.data(), &size), "fi_getname");
  name.resize(size);
  return name;
}

}  // namespace yonder::fabric

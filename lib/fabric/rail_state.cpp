#include "fabric/rail_state.hpp"

#include <rdma/fi_cm.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.hpp"

namespace yonder::fabric {
namespace {

fi_wait_obj best_wait_object(const Quirks& quirks) {
  return quirks.wait == Quirks::Wait::never          ? FI_WAIT_NONE
         : quirks.wait == Quirks::Wait::by_poll_list ? FI_WAIT_POLLFD
                                                     : FI_WAIT_FD;
}

/// Returns the cause of a failure. Most providers give few codes, so their own words follow.
template <typename Entry, typename Explain>
std::string cause_of(const Entry& failure, Explain explain) {
  const std::string general = library().strerror(std::abs(failure.err));
  std::array<char, 512> room{};
  const char* words = failure.prov_errno != 0 ? explain(failure.prov_errno, failure.err_data,
                                                        room.data(), room.size() - 1)
                                              : nullptr;
  return words == nullptr || *words == '\0' || general == words
             ? general
             : base::concat(general, " (", base::printable(words), ")");
}

}  // namespace

RailState::Setup::Setup(RailState& rail) : own_sockets_(rail.provider.offer.name) {
  if (!rail.quirks.sets_up_beside_polling) {
    exclusive_.emplace(rail.setup_mutex);
    pause_.emplace(rail.gate);
  }
}

RailState::RailState(const Provider& chosen, base::PortRange ports)
    : provider(chosen),
      quirks(quirks_of(chosen.offer)),
      confirms_delivery(chosen.confirms_delivery()),
      data_ports(ports) {
  // The peers of a shared endpoint get at most half of its queue each.
  const std::size_t wanted_queue = max_rdma_operations * (provider.offer.connected ? 1 : 2);
  const bool deepens = provider.offer.is_rdma && provider.info->tx_attr->size < wanted_queue &&
                       provider.can_queue(wanted_queue);
  const DiscoveryLock lock;
  const OwnSockets own_sockets;
  const Info chosen_info =
      duplicate((provider.device_info ? provider.device_info : provider.info).get());
  // verbs allows an endpoint no longer a queue than its domain was opened with.
  if (deepens) {
    chosen_info->tx_attr->size = wanted_queue;
  }
  open(*chosen_info);
  // FI_HMEM turns shm's fast host copies off, so it is dropped if libfabric cannot drive a GPU.
  if (provider.device_info && provider.offer.host_only() && !Registrar::knows_gpus(domain.get())) {
    open(*provider.info);
  }
  reads_follow_writes = !provider.offer.layered() &&
                        (info->tx_attr->msg_order & (FI_ORDER_RAW | FI_ORDER_RMA_RAW)) != 0;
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

RailState::~RailState() {
  shared.reset();
  if (registrar) {
    registrar->close();
    registrar->retire();
  }
}

void RailState::open(const fi_info& chosen) {
  domain.reset();
  info = duplicate(&chosen);
  fabric = open_object<fid_fabric>("fi_fabric", [&](fid_fabric** out) {
    return library().fabric(info->fabric_attr, out, nullptr);
  });
  domain = open_object<fid_domain>("fi_domain", [&](fid_domain** out) {
    return fi_domain(fabric.get(), info.get(), out, nullptr);
  });
  Registrar::prepare_domain(*info, domain.get());
}

void RailState::open_completion_queue() {
  int status = 0;
  for (const fi_wait_obj wait : {best_wait_object(quirks), FI_WAIT_NONE}) {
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

base::Bytes RailState::listen() {
  const base::Lock lock(listen_mutex);
  if (!passive) {
    const Setup setup(*this);
    FidPtr<fid_pep> opened;
    on_data_port([&](fi_info& at_port) {
      opened.reset();
      opened = open_object<fid_pep>("fi_passive_ep", [&](fid_pep** out) {
        return name_limit(fi_passive_ep(fabric.get(), &at_port, out, nullptr));
      });
      check(fi_pep_bind(opened.get(), &events->fid, 0), "fi_pep_bind");
      check(name_limit(fi_listen(opened.get())), "fi_listen");
    });
    passive_name = name_of(opened->fid);
    passive = std::move(opened);
  }
  return passive_name;
}

void RailState::on_data_port(const std::function<void(fi_info&)>& open) {
  if (data_ports.first == 0 || provider.source.host().empty()) {
    return open(*info);
  }
  const Info at_port = duplicate(info.get());
  const unsigned count = data_ports.last - data_ports.first + 1U;
  for (unsigned tried = 0; tried < count; ++tried) {
    // Ports take turns, so that a peer that was cut off does not find the next endpoint.
    const base::Address address = provider.source.with_port(
        static_cast<std::uint16_t>(data_ports.first + next_port_++ % count));
    std::memcpy(at_port->src_addr, address.data(),
                std::min<std::size_t>(address.size(), at_port->src_addrlen));
    try {
      return open(*at_port);
    } catch (const Error& failure) {
      if (failure.code() != ErrorCode::address_in_use) {
        throw;
      }
    }
  }
  base::fail(ErrorCode::address_in_use, "all data ports from ", data_ports.first, " to ",
             data_ports.last, " are in use; each lane of each context needs one, so widen ",
             "YONDER_DATA_PORTS");
}

int RailState::name_limit(int result) const {
  if (result == -FI_EADDRINUSE) {
    base::fail(ErrorCode::address_in_use, provider.offer.name, " found its port in use");
  }
  if ((result == -FI_ENOMEM || result == -FI_ENOSPC) && provider.offer.is_rdma) {
    base::fail(ErrorCode::out_of_resources, provider.nic.name,
               " cannot open another endpoint: ", library().strerror(-result), "; it has ",
               info->domain_attr->ep_cnt,
               " for all processes together, and each needs locked memory ('ulimit -l')");
  }
  return result;
}

// FI_SHUTDOWN is ignored, because the control connection and failed operations report a lost peer.
void RailState::poll_events() {
  const Access access(*this);
  const base::Gate::Pass pass(&event_gate);
  while (access && pass && events) {
    alignas(fi_eq_cm_entry) std::array<std::byte, sizeof(fi_eq_cm_entry) + 256> buffer{};
    std::uint32_t event = 0;
    const ssize_t size = fi_eq_read(events.get(), &event, buffer.data(), buffer.size(), 0);
    const auto& entry = *reinterpret_cast<const fi_eq_cm_entry*>(buffer.data());
    if (size == -FI_EAVAIL) {
      Padded<fi_eq_err_entry> failure;
      if (fi_eq_readerr(events.get(), &failure, 0) < 0) {
        return;
      }
      if (Connector* endpoint = find_connecting(failure.fid)) {
        const auto explain = [this](auto... what) { return fi_eq_strerror(events.get(), what...); };
        endpoint->on_refused(base::error(ErrorCode::fabric_failure,
                                         "connecting failed: ", cause_of(failure, explain)));
      }
    } else if (size < static_cast<ssize_t>(sizeof entry)) {
      return;
    } else if (event == FI_CONNREQ) {
      const auto data = std::span(buffer).first(static_cast<std::size_t>(size));
      on_connection_request(entry, data.subspan(sizeof entry));
    } else if (Connector* endpoint = find_connecting(entry.fid);
               endpoint != nullptr && event == FI_CONNECTED) {
      endpoint->on_connected();
    }
  }
}

void RailState::on_connection_request(const fi_eq_cm_entry& entry, base::ByteView data) {
  Info request(entry.info);
  auto* const listener = reinterpret_cast<fid_pep*>(entry.fid);
  if (std::ranges::none_of(connecting, [&](Connector* candidate) {
        return candidate->try_accept(*listener, request, data);
      })) {
    fi_reject(listener, request->handle, nullptr, 0);
  }
}

// This compares addresses only, because the object that an event names may have been closed since.
Connector* RailState::find_connecting(const fid* object) const {
  const auto found = std::find_if(connecting.begin(), connecting.end(),
                                  [&](Connector* entry) { return entry->is_named_by(object); });
  return found == connecting.end() ? nullptr : *found;
}

bool RailState::poll_completions() {
  const Access access(*this);
  if (!access) {
    return false;
  }
  std::array<fi_cq_entry, 64> entries;  // NOLINT(*-member-init)
  const ssize_t count = fi_cq_read(completions.get(), entries.data(), entries.size());
  for (const fi_cq_entry& entry : std::span(entries).first(std::max<ssize_t>(count, 0))) {
    auto* operation = static_cast<PostedOperation*>(entry.op_context);
    if (operation != nullptr && operation->poster != nullptr) {
      Poster& poster = *std::exchange(operation->poster, nullptr);
      free_operations.push_back(operation);
      --in_flight;
      poster.on_completion(*operation);
    }
  }
  if (count == -FI_EAVAIL) {
    take_failed_completion();
  } else if (count == -FI_EAGAIN && !abandoned.empty()) {
    free_operations.insert(free_operations.end(), abandoned.begin(), abandoned.end());
    abandoned.clear();
  } else if (count < 0 && count != -FI_EAGAIN && count != -FI_EINTR && in_flight > 0) {
    fail_all_operations(call_error("fi_cq_read", count));
  }
  std::erase_if(backlogged, [](Poster* poster) { return poster->post_backlog(); });
  return count > 0 || count == -FI_EAVAIL;
}

void RailState::take_failed_completion() {
  Padded<fi_cq_err_entry> failure;
  if (fi_cq_readerr(completions.get(), &failure, 0) <= 0) {
    return;
  }
  // shm reports a dead peer without a context. The control connection reports it too.
  const auto* operation = static_cast<const PostedOperation*>(failure.op_context);
  if (operation != nullptr && operation->poster != nullptr) {
    const auto explain = [this](auto... what) {
      return fi_cq_strerror(completions.get(), what...);
    };
    operation->poster->on_failure(*operation, [&] { return cause_of(failure, explain); });
  }
}

// The operations stay unfinished, because the provider has not said that it is done with them.
void RailState::fail_all_operations(const Error& why) {
  for (const PostedOperation& operation : operations) {
    if (operation.poster != nullptr) {
      operation.poster->on_queue_failure(why);
    }
  }
}

PostedOperation* RailState::take_operation() {
  if (free_operations.empty()) {
    return operations.size() < max_operations ? &operations.emplace_back() : nullptr;
  }
  PostedOperation* operation = free_operations.back();
  free_operations.pop_back();
  return operation;
}

void RailState::forget(const Poster& poster) {
  for (PostedOperation& operation : operations) {
    if (operation.poster == &poster) {
      operation.poster = nullptr;
      abandoned.push_back(&operation);
      --in_flight;
    }
  }
  std::erase(backlogged, &poster);
}

base::Bytes name_of(fid& object) {
  base::Bytes name(256);
  std::size_t size = name.size();
  check(fi_getname(&object, name.data(), &size), "fi_getname");
  name.resize(size);
  return name;
}

}  // namespace yonder::fabric

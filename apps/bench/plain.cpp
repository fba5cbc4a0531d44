#include "bench/plain.hpp"

#include <rdma/fi_cm.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <thread>

#include "base/clock.hpp"
#include "base/signals.hpp"
#include "cli/interrupt.hpp"

namespace yonder::bench {
namespace {

using fabric::check;
using fabric::open_object;

constexpr std::uint64_t own_requested_key = 1;
constexpr std::size_t deepest_queue = 1024;
constexpr Duration timeout = std::chrono::seconds(60);
constexpr std::uint64_t all_access = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;

fabric::Info find_provider(const std::string& provider, const std::string& host, bool is_owner) {
  const fabric::Info hints = fabric::duplicate(nullptr);
  hints->caps = FI_RMA | all_access;
  hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_RX_CQ_DATA;
  hints->ep_attr->type = FI_EP_MSG;
  // In this order, the delivery of the last write confirms all.
  hints->tx_attr->msg_order = FI_ORDER_WAW;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
  hints->domain_attr->mr_mode =
      FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
  hints->fabric_attr->prov_name = strdup(provider.c_str());

  const fabric::DiscoveryLock lock;
  fi_info* list = nullptr;
  const int result = fabric::library().getinfo(fabric::library().api_version, host.c_str(), nullptr,
                                               is_owner ? FI_SOURCE : 0, hints.get(), &list);
  if (result == -FI_ENODATA) {
    base::fail(ErrorCode::no_provider, provider, " has no connected endpoints for ", host);
  }
  check(result, "fi_getinfo");
  return fabric::Info(list);
}

void give_up_after(base::Time deadline) {
  cli::throw_if_interrupted();
  if (base::Clock::now() > deadline) {
    base::fail(ErrorCode::timed_out, "the plain libfabric reference got no answer in ",
               base::in_seconds(timeout));
  }
}

}  // namespace

PlainEnd::PlainEnd(const std::string& provider, const std::string& host, bool is_owner)
    : info_(find_provider(provider, host, is_owner)) {
  const base::SignalGuard guard;
  fabric_ = open_object<fid_fabric>("fi_fabric", [&](fid_fabric** opened) {
    return fabric::library().fabric(info_->fabric_attr, opened, nullptr);
  });
  fi_eq_attr attributes{};
  attributes.wait_obj = FI_WAIT_NONE;
  events_ = open_object<fid_eq>("fi_eq_open", [&](fid_eq** opened) {
    return fi_eq_open(fabric_.get(), &attributes, opened, nullptr);
  });
}

PlainInvitation PlainEnd::listen() {
  const base::SignalGuard guard;
  listener_ = open_object<fid_pep>("fi_passive_ep", [&](fid_pep** opened) {
    return fi_passive_ep(fabric_.get(), info_.get(), opened, nullptr);
  });
  check(fi_pep_bind(listener_.get(), &events_->fid, 0), "fi_pep_bind");
  check(fi_listen(listener_.get()), "fi_listen");

  secret_ = base::random_secret();
  PlainInvitation invitation{base::Bytes(128), secret_};
  std::size_t size = invitation.address.size();
  check(fi_getname(&listener_->fid, invitation.address.data(), &size), "fi_getname");
  invitation.address.resize(size);
  return invitation;
}

RemoteKey PlainEnd::accept(Span memory) {
  const fabric::Info request = await_event(FI_CONNREQ);
  open_endpoint(*request, memory);
  check(fi_accept(endpoint_.get(), nullptr, 0), "fi_accept");
  await_event(FI_CONNECTED);
  return own_key_;
}

void PlainEnd::connect(const PlainInvitation& invitation, Span memory) {
  // verbs takes the destination when the endpoint is made, and ignores the one in fi_connect.
  if (info_->dest_addr == nullptr || info_->dest_addrlen != invitation.address.size()) {
    base::fail(ErrorCode::incompatible_peer, "the owner's plain endpoint has another address type");
  }
  std::memcpy(info_->dest_addr, invitation.address.data(), invitation.address.size());
  open_endpoint(*info_, memory);
  check(fi_connect(endpoint_.get(), invitation.address.data(), invitation.secret.data(),
                   invitation.secret.size()),
        "fi_connect");
  await_event(FI_CONNECTED);
}

void PlainEnd::open_endpoint(fi_info& info, Span memory) {
  const base::SignalGuard guard;
  domain_ = open_object<fid_domain>("fi_domain", [&](fid_domain** opened) {
    return fi_domain(fabric_.get(), &info, opened, nullptr);
  });
  contexts_.resize(std::min(info.tx_attr->size, deepest_queue));
  for (fi_context2& context : contexts_) {
    free_contexts_.push_back(&context);
  }
  fi_cq_attr attributes{};
  attributes.size = contexts_.size();
  attributes.format = FI_CQ_FORMAT_CONTEXT;
  attributes.wait_obj = FI_WAIT_NONE;
  completions_ = open_object<fid_cq>("fi_cq_open", [&](fid_cq** opened) {
    return fi_cq_open(domain_.get(), &attributes, opened, nullptr);
  });
  endpoint_ = open_object<fid_ep>("fi_endpoint", [&](fid_ep** opened) {
    return fi_endpoint(domain_.get(), &info, opened, nullptr);
  });
  check(fi_ep_bind(endpoint_.get(), &events_->fid, 0), "fi_ep_bind");
  check(fi_ep_bind(endpoint_.get(), &completions_->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind");
  check(fi_enable(endpoint_.get()), "fi_enable");

  auto registration = open_object<fid_mr>("fi_mr_reg", [&](fid_mr** opened) {
    return fi_mr_reg(domain_.get(), memory.data(), memory.size(), all_access, 0, own_requested_key,
                     0, opened, nullptr);
  });
  const int mode = info.domain_attr->mr_mode;
  const bool is_bound = (mode & FI_MR_ENDPOINT) != 0;
  if (is_bound) {
    check(fi_mr_bind(registration.get(), &endpoint_->fid, 0), "fi_mr_bind");
    check(fi_mr_enable(registration.get()), "fi_mr_enable");
  }
  memory_ = static_cast<std::byte*>(memory.data());
  descriptor_ = (mode & FI_MR_LOCAL) != 0 ? fi_mr_desc(registration.get()) : nullptr;
  own_key_.base = (mode & FI_MR_VIRT_ADDR) != 0 ? reinterpret_cast<std::uintptr_t>(memory_) : 0;
  own_key_.key = fi_mr_key(registration.get());
  (is_bound ? endpoint_registration_ : domain_registration_) = std::move(registration);
}

Duration PlainEnd::time_registrations(std::span<const RegionSpec> regions) {
  std::vector<fabric::FidPtr<fid_mr>> registrations;
  registrations.reserve(regions.size());
  const base::Time start = base::Clock::now();
  for (const RegionSpec& region : regions) {
    registrations.push_back(open_object<fid_mr>("fi_mr_reg", [&](fid_mr** opened) {
      return fi_mr_reg(domain_.get(), region.memory.data(), region.memory.size(), all_access, 0,
                       own_requested_key + 1 + registrations.size(), 0, opened, nullptr);
    }));
  }
  return base::Clock::now() - start;
}

fabric::Info PlainEnd::await_event(std::uint32_t wanted) {
  const base::Time deadline = base::after(timeout);
  alignas(fi_eq_cm_entry) std::array<std::byte, sizeof(fi_eq_cm_entry) + 256> entry{};
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    give_up_after(deadline);
    std::uint32_t event = 0;
    const ssize_t size = fi_eq_read(events_.get(), &event, entry.data(), entry.size(), 0);
    if (size == -FI_EAVAIL) {
      fi_eq_err_entry failure{};
      fi_eq_readerr(events_.get(), &failure, 0);
      throw fabric::call_error("the plain libfabric connection", -failure.err);
    }
    if (size == -FI_EAGAIN) {
      continue;
    }
    check(size, "fi_eq_read");
    if (event != FI_CONNREQ) {
      if (event == wanted) {
        return nullptr;
      }
      continue;
    }
    fabric::Info request(reinterpret_cast<const fi_eq_cm_entry*>(entry.data())->info);
    const auto told = std::span(entry).subspan(sizeof(fi_eq_cm_entry), secret_.size());
    if (event == wanted && std::ranges::equal(told, secret_)) {
      return request;
    }
    fi_reject(listener_.get(), request->handle, nullptr, 0);
  }
}

void PlainEnd::poll() { reap(); }

void PlainEnd::move(Direction operation, const PageSelection& selection, const RemoteKey& remote) {
  const std::uint64_t piece = selection.shape.piece;
  const std::uint64_t longest = info_->ep_attr->max_msg_size;
  for (std::size_t i = 0; i < selection.shape.count; ++i) {
    for (std::uint64_t done = 0; done < piece;) {
      const std::uint64_t size = std::min(piece - done, longest);
      post(
          operation, memory_ + selection.local_offset(i) + done,
          {.addr = remote.base + selection.remote_offset(i) + done, .len = size, .key = remote.key},
          i + 1 == selection.shape.count && done + size == piece);
      done += size;
    }
  }
  while (free_contexts_.size() < contexts_.size()) {
    await_completions();
  }
}

void PlainEnd::post(Direction operation, std::byte* local, fi_rma_iov remote, bool is_last) {
  if (free_contexts_.empty()) {
    await_completions();
  }
  const iovec buffer{.iov_base = local, .iov_len = remote.len};
  const fi_msg_rma message{.msg_iov = &buffer,
                           .desc = &descriptor_,
                           .iov_count = 1,
                           .addr = 0,
                           .rma_iov = &remote,
                           .rma_iov_count = 1,
                           .context = free_contexts_.back(),
                           .data = 0};
  const std::uint64_t write_flags =
      FI_COMPLETION | (is_last ? FI_DELIVERY_COMPLETE : FI_INJECT_COMPLETE);
  const auto attempt = [&] {
    return operation == Direction::read ? fi_readmsg(endpoint_.get(), &message, FI_COMPLETION)
                                        : fi_writemsg(endpoint_.get(), &message, write_flags);
  };
  free_contexts_.pop_back();
  ssize_t result = attempt();
  if (result == -FI_EAGAIN) {
    const base::Time deadline = base::after(timeout);
    for (; result == -FI_EAGAIN; result = attempt()) {
      give_up_after(deadline);
      reap();
    }
  }
  check(result, operation == Direction::read ? "fi_readmsg" : "fi_writemsg");
}

void PlainEnd::await_completions() {
  // Short waits are what is being timed, so they do not look at the clock.
  constexpr int polls_per_look = 4096;
  for (base::Time deadline;; give_up_after(deadline)) {
    for (int polls = 0; polls < polls_per_look; ++polls) {
      if (reap() > 0) {
        return;
      }
    }
    if (deadline == base::Time()) {
      deadline = base::after(timeout);
    }
  }
}

std::size_t PlainEnd::reap() {
  std::array<fi_cq_entry, 64> entries;
  const ssize_t count = fi_cq_read(completions_.get(), entries.data(), entries.size());
  if (count == -FI_EAGAIN) {
    return 0;
  }
  if (count == -FI_EAVAIL) {
    fabric::Padded<fi_cq_err_entry> failure;
    fi_cq_readerr(completions_.get(), &failure, 0);
    throw fabric::call_error("a plain libfabric operation", -failure.err);
  }
  check(count, "fi_cq_read");
  for (const fi_cq_entry& entry : std::span(entries).first(count)) {
    free_contexts_.push_back(entry.op_context);
  }
  return count;
}

}  // namespace yonder::bench

#include "endpoint.hpp"

#include <algorithm>

#include "causes.hpp"
#include "passive_endpoint.hpp"

namespace strict {
namespace {

// FI_OPT_CUDA_API_PERMITTED and FI_OPT_SHARED_MEMORY_PERMITTED, which 1.17 does not name.
constexpr int kCudaApiPermitted = 10;
constexpr int kSharedMemoryPermitted = 11;

struct EndpointOps {
  fi_ops fid = basic_ops<Endpoint>();
  fi_ops_ep endpoint = no_endpoint_ops();
};

EndpointOps& endpoint_ops() {
  static EndpointOps all = [] {
    EndpointOps ops;
    ops.fid.close = [](struct fid* handle) {
      Endpoint::from(handle).delay_close();
      return close_object<Endpoint>(handle);
    };
    ops.fid.bind = locked<&Endpoint::bind>;
    ops.fid.control = locked<&Endpoint::control>;
    ops.endpoint.cancel = locked<&Endpoint::cancel>;
    ops.endpoint.getopt = locked<&Endpoint::get_option>;
    ops.endpoint.setopt = locked<&Endpoint::set_option>;
    return ops;
  }();
  return all;
}

void check_limit(const Settings& settings, const char* rule, const char* unit, std::size_t used,
                 std::size_t limit) {
  if (used > limit) {
    breach(settings, rule, "an operation has ", used, " ", unit, "; the limit is ", limit);
  }
}

void check_limits(const Settings& settings, const Call& call, std::uint64_t flags) {
  check_limit(settings, "iov_limit", "local segments", call.local.size(), settings.iov_limit);
  check_limit(settings, "rma_iov_limit", "remote segments", call.remote.size(),
              settings.rma_iov_limit);
  const std::size_t size = size_of(call);
  if (call.action != FI_RECV) {
    check_limit(settings, "max_msg_size", "bytes", size, settings.max_msg_size);
  }
  if ((flags & FI_INJECT) != 0) {
    check_limit(settings, "inject_size", "bytes", size, settings.inject_size);
  }
  if ((flags & FI_REMOTE_CQ_DATA) != 0) {
    const std::size_t data_size = call.data >> 32U == 0 ? 4 : 8;
    check_limit(settings, "cq_data_size", "bytes of CQ data", data_size, settings.cq_data_size);
  }
  if ((flags & FI_DELIVERY_COMPLETE) != 0 && call.action != FI_READ &&
      !settings.delivery_complete) {
    breach(settings, "FI_DELIVERY_COMPLETE", "an operation asks for it, but it is not offered");
  }
  std::size_t remote_size = 0;
  for (const fi_rma_iov& segment : call.remote) {
    remote_size += segment.len;
  }
  if (is_rma(call) && remote_size != size) {
    breach(settings, "fi_msg_rma", "the local segments have ", size, " bytes and the remote ones ",
           remote_size);
  }
}

FrameHeader request_for(Domain& domain, const Call& call, std::uint64_t flags) {
  FrameHeader request;
  bool lands_writes = true;
  if (call.action == FI_READ) {
    request.kind = FrameKind::read;
    lands_writes = domain.settings().read_after_write;
  } else if (call.action == FI_WRITE) {
    request.kind = FrameKind::write;
    lands_writes = (flags & (FI_DELIVERY_COMPLETE | FI_REMOTE_CQ_DATA)) != 0;
  } else {
    request.kind = FrameKind::send;
  }
  request.flags = lands_writes ? frame_flag::kLandsWrites : 0;
  if ((flags & FI_REMOTE_CQ_DATA) != 0 && call.action != FI_READ) {
    request.flags |= frame_flag::kHasData;
    request.data = call.data;
  }
  std::ranges::transform(call.remote, request.segments.begin(), [&](fi_rma_iov segment) {
    segment.key = segment.len == 0 ? 0 : domain.keys().on_wire(segment.key);
    return segment;
  });
  return request;
}

}  // namespace

Endpoint::Endpoint(Domain& domain, const fi_info& info, void* context, fi_ops_cm& cm_ops)
    : Object(domain.lock(), FI_CLASS_EP, context, endpoint_ops().fid),
      domain_(domain),
      transmit_limit_(domain.settings().tx_size),
      inbox_(std::make_unique<Inbox>(*this)) {
  fid()->ops = &endpoint_ops().endpoint;
  fid()->cm = &cm_ops;
  fid()->msg = &message_calls();
  fid()->rma = &rma_calls();
  if (info.tx_attr != nullptr) {
    transmit_.default_flags = info.tx_attr->op_flags;
    if (info.tx_attr->size != 0) {
      transmit_limit_ = std::min(domain.settings().most_tx_size, info.tx_attr->size);
    }
  }
  if (info.rx_attr != nullptr) {
    receive_.default_flags = info.rx_attr->op_flags;
  }
  domain.endpoints().insert(this);
}

Endpoint::~Endpoint() {
  domain_->endpoints().erase(this);
  if (enabled_) {
    domain_->nic().subtract(Counter::open_endpoints);
  }
  inbox_.reset();
  for (const Side* side : {&transmit_, &receive_}) {
    if (side->queue) {
      side->queue->discard(*this);
    }
  }
  if (events_) {
    events_->discard(fid()->fid);
  }
}

void Endpoint::delay_close() const {
  const auto event_reads = [this] { return events_ ? events_->reads() : 0; };
  const std::uint64_t before = event_reads();
  delay(domain_->settings().close_delay_ms);
  domain_->nic().add(Counter::event_reads_during_close, event_reads() - before);
}

void Endpoint::check_close() const {
  // Only regions hold a Use of an endpoint.
  if (is_in_use()) {
    report(domain_->settings(),
           {"FI_MR_ENDPOINT", "an endpoint is closed before the regions that are bound to it"});
    throw Failure(-FI_EBUSY);
  }
}

int Endpoint::bind(struct fid* target, std::uint64_t flags) {
  if (enabled_) {
    return -FI_EOPBADSTATE;
  }
  if (target->fclass == FI_CLASS_EQ && EventQueue::from(target).lock() == lock()) {
    events_.bind(EventQueue::from(target));
  } else if (target->fclass == FI_CLASS_AV && AddressVector::from(target).lock() == lock()) {
    addresses_.bind(AddressVector::from(target));
  } else if (target->fclass == FI_CLASS_CQ &&
             &CompletionQueue::from(target).domain() == domain_.get()) {
    for (Side* side : {&transmit_, &receive_}) {
      if ((flags & (side == &transmit_ ? FI_TRANSMIT : FI_RECV)) != 0) {
        side->queue.bind(CompletionQueue::from(target));
        side->selective = (flags & FI_SELECTIVE_COMPLETION) != 0;
      }
    }
  } else {
    return -FI_EINVAL;
  }
  return 0;
}

int Endpoint::control(int command, void* /*argument*/) {
  if (command != FI_ENABLE) {
    return -FI_ENOSYS;
  }
  enable();
  return 0;
}

void Endpoint::enable() {
  if (!transmit_.queue && !receive_.queue) {
    throw Failure(-FI_ENOCQ);
  }
  if (enabled_) {
    return;
  }
  Nic& nic = domain_->nic();
  const std::uint64_t open = nic.add(Counter::open_endpoints);
  try {
    check(open > domain_->settings().ep_cnt ? -FI_ENOMEM : 0);
    start();
  } catch (...) {
    nic.subtract(Counter::open_endpoints);
    throw;
  }
  enabled_ = true;
  nic.add(Counter::endpoints);
  nic.raise_to(Counter::most_endpoints, open);
}

int Endpoint::set_option(int level, int name, const void* value, std::size_t size) {
  if (level != FI_OPT_ENDPOINT || (name != kCudaApiPermitted && name != kSharedMemoryPermitted)) {
    return -FI_ENOPROTOOPT;
  }
  if (enabled_ || size != sizeof(bool)) {
    return enabled_ ? -FI_EOPBADSTATE : -FI_EINVAL;
  }
  if (!*static_cast<const bool*>(value)) {
    domain_->nic().add(name == kCudaApiPermitted ? Counter::cuda_api_forbidden
                                                 : Counter::shared_memory_forbidden);
  }
  return 0;
}

int Endpoint::get_option(int level, int name, void* value, std::size_t* size) const {
  return read_option(domain_->settings(), level, name, value, size);
}

int Endpoint::cancel(void* context) { return inbox_->cancel(context) ? 0 : -FI_ENOENT; }

int Endpoint::post(const Call& call) {
  const Side& side = call.action == FI_RECV ? receive_ : transmit_;
  if (!enabled_ || !side.queue) {
    return enabled_ ? -FI_ENOCQ : -FI_EOPBADSTATE;
  }
  const std::uint64_t flags = call.flags | (call.adds_default_flags ? side.default_flags : 0);
  if (domain_->settings().null && is_rma(call)) {
    return complete_at_once(call, flags);
  }
  Operation operation = prepare(call, flags, side);
  if (call.action != FI_RECV) {
    operation.request = request_for(*domain_, call, flags);
    return transmit(call, std::move(operation));
  }
  if (inbox_->posted() >= domain_->settings().rx_size) {
    return -FI_EAGAIN;
  }
  if (operation.completion.claims_context) {
    domain_->contexts().claim(call.context);
  }
  inbox_->post(std::move(operation.buffer), operation.completion);
  return 0;
}

Operation Endpoint::prepare(const Call& call, std::uint64_t flags, const Side& side) {
  const bool injects = (flags & FI_INJECT) != 0 && call.action != FI_READ && call.action != FI_RECV;
  check_limits(domain_->settings(), call, injects ? flags : flags & ~FI_INJECT);
  const RegionTable& regions = domain_->regions();
  Operation operation;
  operation.buffer = injects ? regions.injected(call.local)
                             : regions.local(*this, call.local, call.descriptors, call.action);
  Completion& completion = operation.completion;
  completion.endpoint = this;
  completion.context = call.context;
  completion.flags = call.action | (is_rma(call) ? FI_RMA : FI_MSG);
  completion.wanted = !call.silent && (!side.selective || (flags & FI_COMPLETION) != 0);
  completion.claims_context = completion.wanted;
  if (completion.claims_context) {
    domain_->contexts().check_free(call.context);
  }
  return operation;
}

int Endpoint::transmit(const Call& call, Operation operation) {
  Connection& connection = connection_to(call.peer);
  if (transmits_ >= transmit_limit_) {
    return -FI_EAGAIN;
  }
  if (domain_->faults().refuses_post()) {
    // Nothing may be in flight, so nothing else would wake a program that now goes to sleep.
    transmit_.queue->ask_for_read();
    return -FI_EAGAIN;
  }
  Completion& completion = operation.completion;
  if (completion.wanted) {
    transmit_.queue->check_room();
    transmit_.queue->reserve();
    domain_->contexts().claim(call.context);
  }
  ++transmits_;
  completion.in_flight = is_rma(call) ? count(call) : 0;
  if (is_rma(call) && domain_->faults().fails_rma()) {
    completion.error = cause::kInjected;
    complete(completion);
  } else if (domain_->nic().state() == LinkState::failing) {
    completion.error = cause::kLinkDown;
    complete(completion);
  } else {
    connection.post(std::move(operation));
  }
  return 0;
}

int Endpoint::complete_at_once(const Call& call, std::uint64_t flags) {
  if (transmits_ >= transmit_limit_) {
    return -FI_EAGAIN;
  }
  ++transmits_;
  const Completion completion{
      .endpoint = this,
      .context = call.context,
      .flags = call.action | FI_RMA,
      .in_flight = count(call),
      .wanted = !call.silent && (!transmit_.selective || (flags & FI_COMPLETION) != 0)};
  if (completion.wanted) {
    transmit_.queue->push_unchecked(completion);
  } else {
    retire(completion);
  }
  return 0;
}

std::size_t Endpoint::count(const Call& call) {
  Nic& nic = domain_->nic();
  const std::size_t size = size_of(call);
  const bool reads = call.action == FI_READ;
  nic.add(reads ? Counter::reads : Counter::writes);
  nic.add(reads ? Counter::read_bytes : Counter::write_bytes, size);
  if (reads && size == 1) {
    nic.add(Counter::one_byte_reads);
  }
  if ((call.flags & FI_MORE) != 0) {
    nic.add(Counter::more_flags);
  }
  nic.raise_to(Counter::most_bytes_in_flight, nic.add(Counter::bytes_in_flight, size));
  return size;
}

void Endpoint::complete(const Completion& completion) {
  const Side& side = is_transmit(completion) ? transmit_ : receive_;
  if (side.queue && (completion.wanted || completion.error != 0)) {
    side.queue->push(completion);
  } else {
    retire(completion);
  }
}

void Endpoint::retire(const Completion& completion) {
  if (completion.claims_context) {
    domain_->contexts().release(completion.context);
  }
  if (is_transmit(completion)) {
    --transmits_;
    domain_->nic().subtract(Counter::bytes_in_flight, completion.in_flight);
    if (completion.wanted) {
      transmit_.queue->unreserve();
    }
  }
}

}  // namespace strict

#include "endpoint.hpp"

#include <algorithm>

#include "passive_endpoint.hpp"

namespace strict {
namespace {

struct EndpointOps {
  fi_ops fid = basic_ops<Endpoint>();
  fi_ops_ep endpoint = no_endpoint_ops();
};

EndpointOps& endpoint_ops() {
  static EndpointOps all = [] {
    EndpointOps ops;
    ops.fid.close = [](struct fid* handle) {
      delay(Endpoint::from(handle).domain().settings().close_delay_ms);
      return close_object<Endpoint>(handle);
    };
    ops.fid.bind = locked<&Endpoint::bind>;
    ops.fid.control = locked<&Endpoint::control>;
    ops.endpoint.cancel = locked<&Endpoint::cancel>;
    ops.endpoint.getopt = locked<&Endpoint::get_option>;
    return ops;
  }();
  return all;
}

bool is_rma(const Call& call) { return call.action == FI_READ || call.action == FI_WRITE; }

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
  std::size_t size = 0;
  for (const iovec& range : call.local) {
    size += range.iov_len;
  }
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
      transmit_limit_ = std::min(transmit_limit_, info.tx_attr->size);
    }
  }
  if (info.rx_attr != nullptr) {
    receive_.default_flags = info.rx_attr->op_flags;
  }
}

Endpoint::~Endpoint() {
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
  if (!enabled_) {
    start();
    enabled_ = true;
  }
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
  if (is_rma(call) && domain_->faults().fails_rma()) {
    completion.error = FI_EIO;
    complete(completion);
  } else {
    connection.post(std::move(operation));
  }
  return 0;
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
    if (completion.wanted) {
      transmit_.queue->unreserve();
    }
  }
}

}  // namespace strict

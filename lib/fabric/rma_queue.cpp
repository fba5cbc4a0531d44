#include "fabric/rma_queue.hpp"

#include <rdma/fi_rma.h>

#include <algorithm>

#include "base/error.hpp"

namespace yonder::fabric {
namespace {

/// Keeps one stalled peer from holding all of its rail's operations.
constexpr std::size_t max_operations_per_peer = 128;

}  // namespace

RmaQueue::RmaQueue(RailState& rail, std::function<void(const Error&)> on_broken)
    : rail_(rail),
      on_broken_(std::move(on_broken)),
      max_message_(std::max<std::uint64_t>(rail.info->ep_attr->max_msg_size, 1)),
      max_in_flight_(
          std::clamp<std::size_t>(rail.info->tx_attr->size, 1, max_operations_per_peer)) {}

void RmaQueue::open(fid_ep& endpoint, fi_addr_t peer, const FlushRead& flush) {
  endpoint_ = &endpoint;
  peer_ = peer;
  flush_ = flush;
}

void RmaQueue::post(RmaRequest& request) {
  request.posted_ = 0;
  request.outstanding_ = 0;
  request.flushing_ = false;
  enqueue(request);
}

void RmaQueue::probe(RmaRequest& request) {
  request.flushing_ = true;
  enqueue(request);
}

std::function<void()> RmaQueue::prepare_probe(RmaRequest& request) {
  PostedOperation* operation = rail_.take_operation();
  if (operation == nullptr) {
    base::fail(ErrorCode::limit_exceeded, "all of the provider's operations are in use");
  }
  request.flushing_ = true;
  count_posted(request, *operation);
  return [this, &request, operation] { check(post_part(request, 0, *operation), "fi_readmsg"); };
}

void RmaQueue::enqueue(RmaRequest& request) {
  request.next_ = nullptr;
  (backlog_head_ == nullptr ? backlog_head_ : backlog_tail_->next_) = &request;
  backlog_tail_ = &request;
  if (!listed_as_backlogged_ && !post_backlog()) {
    rail_.backlogged.push_back(this);
  }
}

bool RmaQueue::post_backlog() {
  const RailState::Access access(rail_);
  listed_as_backlogged_ = true;
  while (backlog_head_ != nullptr && !stopped_) {
    PostedOperation* operation =
        access && in_flight_ < max_in_flight_ ? rail_.take_operation() : nullptr;
    if (operation == nullptr) {
      return false;
    }
    RmaRequest& request = *backlog_head_;
    const std::uint64_t size = std::min(request.size - request.posted_, max_message_);
    if (const ssize_t result = post_part(request, size, *operation); result != 0) {
      rail_.free_operations.push_back(operation);
      if (result == -FI_EAGAIN) {
        return false;
      }
      on_broken_(call_error(request.write ? "fi_writemsg" : "fi_readmsg", result));
      break;
    }
    count_posted(request, *operation);
    request.posted_ += size;
    if (request.posted_ == request.size) {
      backlog_head_ = request.next_;
    }
  }
  listed_as_backlogged_ = false;
  return true;
}

ssize_t RmaQueue::post_part(const RmaRequest& request, std::uint64_t size,
                            PostedOperation& operation) const {
  iovec local{request.local + request.posted_, size};
  fi_rma_iov remote{request.remote_address + request.posted_, size, request.remote_key};
  void* descriptor = request.local_descriptor;
  if (request.flushing_) {
    local = {flush_.local, 1};
    remote = {flush_.remote_address, 1, flush_.remote_key};
    descriptor = flush_.local_descriptor;
  }
  const fi_msg_rma message{&local, &descriptor, 1, peer_, &remote, 1, &operation.context, 0};
  return request.write && !request.flushing_
             ? fi_writemsg(endpoint_, &message,
                           FI_COMPLETION | (rail_.confirms_delivery ? FI_DELIVERY_COMPLETE : 0))
             : fi_readmsg(endpoint_, &message, FI_COMPLETION);
}

void RmaQueue::count_posted(RmaRequest& request, PostedOperation& operation) {
  operation.poster = this;
  operation.request = &request;
  ++request.outstanding_;
  ++in_flight_;
  ++rail_.in_flight;
  add_unfinished(1);
}

// One thread at a time changes the count, so it needs no atomic addition.
void RmaQueue::add_unfinished(int operations) {
  unfinished_.store(unfinished_.load(std::memory_order_relaxed) + operations,
                    std::memory_order_release);
}

void RmaQueue::on_completion(void* finished) {
  --in_flight_;
  add_unfinished(-1);
  auto& request = *static_cast<RmaRequest*>(finished);
  if (stopped_ || --request.outstanding_ > 0 || request.posted_ < request.size) {
    return;
  }
  if (request.write && !rail_.confirms_delivery && !request.flushing_) {
    // The completion only means that the write was sent. A read cannot overtake the write, so the
    // read's completion proves delivery.
    return probe(request);
  }
  request.on_complete();
}

void RmaQueue::on_failure(void* request, int error) {
  add_unfinished(-1);
  if (!stopped_) {
    on_broken_(call_error(static_cast<RmaRequest*>(request)->write ? "a write" : "a read", error));
  }
}

}  // namespace yonder::fabric

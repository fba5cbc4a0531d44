#include "fabric/rma_queue.hpp"

#include <rdma/fi_rma.h>

#include <algorithm>

#include "base/error.hpp"

namespace yonder::fabric {
namespace {

/// A software provider works on one operation at a time, so a longer queue gains nothing.
constexpr std::size_t max_software_operations = 128;
/// The NIC is told of new operations at least this often, so that it never runs dry meanwhile.
constexpr std::size_t operations_per_burst = 16;

}  // namespace

RmaQueue::RmaQueue(RailState& rail, bool is_shared, std::function<void(const Error&)> on_broken)
    : rail_(rail),
      on_broken_(std::move(on_broken)),
      max_message_(std::max<std::uint64_t>(rail.info->ep_attr->max_msg_size, 1)),
      max_in_flight_(std::clamp<std::size_t>(
          rail.info->tx_attr->size, 1,
          rail.provider.offer.is_rdma ? max_rdma_operations : max_software_operations)),
      capacity_(is_shared ? std::min(rail.info->tx_attr->size, rail.max_operations)
                          : rail.max_operations) {}

void RmaQueue::open(fid_ep& endpoint, fi_addr_t peer, const RmaPiece& flush) {
  endpoint_ = &endpoint;
  peer_ = peer;
  flush_ = flush;
}

void RmaQueue::post(RmaRequest& request) {
  request.next_piece_ = 0;
  request.posted_ = 0;
  request.outstanding_ = 0;
  request.flush_is_due_ = request.flushes;
  enqueue(request);
}

std::function<void()> RmaQueue::prepare_probe(RmaRequest& request) {
  PostedOperation* operation = rail_.take_operation();
  if (operation == nullptr) {
    base::fail(ErrorCode::limit_exceeded, "all of the provider's operations are in use");
  }
  count_posted(request, false, *operation);
  return
      [this, operation] { check(call_provider(flush_, false, false, *operation), "fi_readmsg"); };
}

void RmaQueue::stop() {
  stopped_ = true;
  backlog_head_ = nullptr;
}

bool RmaQueue::drain() {
  if (has_unflushed_writes_ && in_flight_ == 0) {
    if (const RailState::Access access(rail_); access) {
      try_post(last_flush_, flush_, false, false);
    }
  }
  return !has_unfinished() && !may_still_write();
}

void RmaQueue::enqueue(RmaRequest& request) {
  if (stopped_) {
    return;
  }
  request.next_ = nullptr;
  (backlog_head_ == nullptr ? backlog_head_ : backlog_tail_->next_) = &request;
  backlog_tail_ = &request;
  if (!listed_as_backlogged_ && !post_backlog()) {
    rail_.backlogged.push_back(this);
  }
}

// A peer holds no more operations than are left free, so one that is silent cannot take them all.
bool RmaQueue::has_room() const {
  return in_flight_ == 0 ||
         (in_flight_ < max_in_flight_ && in_flight_ + rail_.in_flight < capacity_);
}

bool RmaQueue::post_backlog() {
  const RailState::Access access(rail_);
  listed_as_backlogged_ = true;
  while (backlog_head_ != nullptr) {
    RmaRequest& request = *backlog_head_;
    if (!access) {
      return false;
    }
    while (request.next_piece_ < request.pieces.size()) {
      const RmaPiece& whole = request.pieces[request.next_piece_];
      const std::uint64_t done = request.posted_;
      const RmaPiece part{whole.local + done,
                          whole.descriptor,
                          {whole.remote.address + done, whole.remote.key},
                          std::min(whole.size - done, max_message_)};
      if (!try_post(request, part, request.write,
                    request.next_piece_ + 1 < request.pieces.size())) {
        return stopped_;
      }
      request.posted_ = done + part.size == whole.size ? 0 : done + part.size;
      request.next_piece_ += request.posted_ == 0 ? 1 : 0;
    }
    if (request.flush_is_due_ && (rail_.reads_follow_writes || request.outstanding_ == 0)) {
      if (!try_post(request, flush_of(request), false, false)) {
        return stopped_;
      }
      request.flush_is_due_ = false;
    }
    backlog_head_ = request.next_;
  }
  listed_as_backlogged_ = false;
  return true;
}

RmaPiece RmaQueue::flush_of(const RmaRequest& request) const {
  return {flush_.local, flush_.descriptor, request.flush_at.value_or(flush_.remote), 1};
}

bool RmaQueue::try_post(RmaRequest& request, const RmaPiece& piece, bool write, bool more) {
  PostedOperation* operation = has_room() ? rail_.take_operation() : nullptr;
  if (operation == nullptr) {
    return false;
  }
  // FI_MORE promises another call, so there must be room for that one too.
  more = more && rail_.provider.offer.is_rdma &&
         (request.next_piece_ + 1) % operations_per_burst != 0 && in_flight_ + 1 < max_in_flight_ &&
         in_flight_ + rail_.in_flight + 2 < capacity_ && rail_.has_spare_operation();
  const ssize_t result = call_provider(piece, write, more, *operation);
  if (result == 0) {
    count_posted(request, write, *operation);
    return true;
  }
  rail_.free_operations.push_back(operation);
  if (result != -FI_EAGAIN && !stopped_) {
    on_broken_(call_error(write ? "fi_writemsg" : "fi_readmsg", result));
  }
  return false;
}

ssize_t RmaQueue::call_provider(const RmaPiece& piece, bool write, bool more,
                                PostedOperation& operation) const {
  iovec local{piece.local, piece.size};
  const fi_rma_iov remote{piece.remote.address, piece.size, piece.remote.key};
  void* descriptor = piece.descriptor;
  const fi_msg_rma message{&local, &descriptor, 1, peer_, &remote, 1, &operation.context, 0};
  const std::uint64_t flags = FI_COMPLETION | (more ? FI_MORE : 0);
  return write ? fi_writemsg(endpoint_, &message,
                             flags | (rail_.confirms_delivery ? FI_DELIVERY_COMPLETE : 0))
               : fi_readmsg(endpoint_, &message, flags);
}

void RmaQueue::count_posted(RmaRequest& request, bool write, PostedOperation& operation) {
  operation.poster = this;
  operation.request = &request;
  operation.write = write;
  ++request.outstanding_;
  ++in_flight_;
  ++rail_.in_flight;
  add_unfinished(1);
  if (write) {
    ++open_writes_;
    has_unflushed_writes_ = !rail_.confirms_delivery;
  }
}

// One thread at a time changes the count, so it needs no atomic addition.
void RmaQueue::add_unfinished(int operations) {
  unfinished_.store(unfinished_.load(std::memory_order_relaxed) + operations,
                    std::memory_order_release);
}

void RmaQueue::on_completion(const PostedOperation& operation) {
  --in_flight_;
  ++completions_;
  open_writes_ -= operation.write ? 1 : 0;
  add_unfinished(-1);
  if (stopped_) {
    has_unflushed_writes_ &= operation.request != &last_flush_;
    return;
  }
  auto& request = *static_cast<RmaRequest*>(operation.request);
  if (--request.outstanding_ > 0 || request.next_piece_ < request.pieces.size()) {
    return;
  }
  if (!request.flush_is_due_) {
    request.on_complete();
  } else if (&request != backlog_head_) {
    enqueue(request);
  }
}

void RmaQueue::on_failure(const PostedOperation& operation,
                          const std::function<std::string()>& cause) {
  add_unfinished(-1);
  if (!stopped_) {
    on_broken_(base::error(ErrorCode::fabric_failure, operation.write ? "a write" : "a read",
                           " failed: ", cause()));
  }
}

}  // namespace yonder::fabric

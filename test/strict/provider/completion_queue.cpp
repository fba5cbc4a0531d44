#include "completion_queue.hpp"

#include <algorithm>
#include <cstring>

#include "causes.hpp"
#include "endpoint.hpp"

namespace strict {
namespace {

constexpr std::size_t kDefaultCapacity = 1024;
constexpr std::size_t kMaxWithheldReads = 4;
// Progress costs system calls, which the null mode must not add to each read of the queue.
constexpr std::size_t kNullReadsPerProgress = 1024;

const char* explain_failure(fid_cq* queue, int cause, const void* data, char* buffer,
                            std::size_t size) {
  CompletionQueue::from(queue).domain().nic().add(Counter::explained_failures);
  return completion_error_text(queue, cause, data, buffer, size);
}

struct CompletionQueueOps {
  fi_ops fid = basic_ops<CompletionQueue>();
  fi_ops_cq cq{sizeof cq,
               locked<&CompletionQueue::read>,
               locked<&CompletionQueue::read_from>,
               locked<&CompletionQueue::read_error>,
               unlocked<&CompletionQueue::wait>,
               unlocked<&CompletionQueue::wait_from>,
               locked<&CompletionQueue::signal>,
               explain_failure};
};

CompletionQueueOps& completion_queue_ops() {
  static CompletionQueueOps all = [] {
    CompletionQueueOps ops;
    ops.fid.control = locked<&CompletionQueue::control>;
    return ops;
  }();
  return all;
}

// Each format is a prefix of the next.
std::size_t entry_size_of(fi_cq_format format) {
  switch (format) {
    case FI_CQ_FORMAT_MSG:
      return sizeof(fi_cq_msg_entry);
    case FI_CQ_FORMAT_DATA:
      return sizeof(fi_cq_data_entry);
    case FI_CQ_FORMAT_TAGGED:
      return sizeof(fi_cq_tagged_entry);
    default:
      return sizeof(fi_cq_entry);
  }
}

std::size_t capacity_of(const Settings& settings, std::size_t asked) {
  if (asked > settings.cq_size) {
    refuse(-FI_EINVAL, join("fi_cq_open asks for ", asked, " entries, but FI_STRICT_CQ_SIZE is ",
                            settings.cq_size));
  }
  return asked != 0 ? asked
                    : std::min(settings.cq_size, std::max(kDefaultCapacity, settings.tx_size));
}

}  // namespace

CompletionQueue::CompletionQueue(Domain& domain, const fi_cq_attr& attributes, void* context)
    : Object(domain.lock(), FI_CLASS_CQ, context, completion_queue_ops().fid),
      domain_(domain),
      wait_(attributes.wait_obj, domain.settings().wait_fd),
      capacity_(capacity_of(domain.settings(), attributes.size)),
      entry_size_(entry_size_of(attributes.format)) {
  fid()->ops = &completion_queue_ops().cq;
  domain.network().watch_from(wait_);
  wait_.watch(domain.late_writes().timer());
}

void CompletionQueue::check_room() const {
  if (reserved_ >= capacity_) {
    breach(domain_->settings(), "CQ size", reserved_ + 1,
           " operations are outstanding, which can overrun their queue of ", capacity_);
  }
}

void CompletionQueue::push(Completion completion) {
  const Settings& settings = domain_->settings();
  if (entries_.size() >= capacity_ && completion.error == 0) {
    report(settings, {"CQ size", join("the queue of ", capacity_, " entries is overrun")});
    completion.error = FI_EOVERRUN;
  }
  auto place = entries_.end();
  if (settings.reorder && is_transmit(completion)) {
    // Holding the first entry back for a few reads lets later ones overtake it.
    if (entries_.empty()) {
      reads_to_withhold_ = domain_->faults().up_to(kMaxWithheldReads);
    }
    place -= static_cast<std::ptrdiff_t>(domain_->faults().up_to(entries_.size()));
  }
  entries_.insert(place, completion);
  wait_.wake();
}

void CompletionQueue::discard(const Endpoint& endpoint) {
  for (const Completion& completion : entries_) {
    if (completion.endpoint == &endpoint) {
      completion.endpoint->retire(completion);
    }
  }
  std::erase_if(entries_, [&](const Completion& each) { return each.endpoint == &endpoint; });
}

void CompletionQueue::ask_for_read() {
  read_is_due_ = true;
  wait_.wake();
}

bool CompletionQueue::may_sleep() {
  if (!entries_.empty() || read_is_due_) {
    return false;
  }
  wait_.reset();
  reads_before_progress_ = 0;
  return domain_->network().may_sleep();
}

bool CompletionQueue::next_has_failed() {
  Completion& next = entries_.front();
  if (next.error == 0 && next.claims_context && !domain_->contexts().verify(next.context)) {
    next.error = FI_EINVAL;
  }
  return next.error != 0;
}

Completion CompletionQueue::pop() {
  const Completion completion = entries_.front();
  entries_.pop_front();
  completion.endpoint->retire(completion);
  return completion;
}

ssize_t CompletionQueue::read(void* entries, std::size_t count) {
  read_is_due_ = false;
  if (reads_before_progress_ == 0) {
    domain_->progress();
    reads_before_progress_ = domain_->settings().null ? kNullReadsPerProgress : 1;
  }
  --reads_before_progress_;
  if (reads_to_withhold_ != 0) {
    --reads_to_withhold_;
    return -FI_EAGAIN;
  }
  std::size_t done = 0;
  for (; done < count && !entries_.empty(); ++done) {
    if (next_has_failed()) {
      return done == 0 ? -FI_EAVAIL : static_cast<ssize_t>(done);
    }
    const Completion next = pop();
    const fi_cq_tagged_entry entry{next.context, next.flags, next.size, nullptr, next.data, 0};
    std::memcpy(static_cast<std::byte*>(entries) + done * entry_size_, &entry, entry_size_);
  }
  return done == 0 && entries_.empty() ? -FI_EAGAIN : static_cast<ssize_t>(done);
}

ssize_t CompletionQueue::read_from(void* entries, std::size_t count, fi_addr_t* sources) {
  const ssize_t done = read(entries, count);
  std::fill_n(sources, done, FI_ADDR_NOTAVAIL);
  return done;
}

ssize_t CompletionQueue::read_error(fi_cq_err_entry* entry, std::uint64_t /*flags*/) {
  // The first failure, not the first entry: with reordering, another may have come before it since.
  const auto found =
      std::ranges::find_if(entries_, [](const Completion& each) { return each.error != 0; });
  if (found == entries_.end()) {
    return -FI_EAGAIN;
  }
  std::rotate(entries_.begin(), found, std::next(found));
  const Completion failed = pop();
  // Field by field, as the program's structure may be older and smaller than these headers'.
  entry->op_context = failed.context;
  entry->flags = failed.flags;
  entry->len = failed.size;
  entry->buf = nullptr;
  entry->data = failed.data;
  entry->tag = 0;
  entry->olen = failed.overflow;
  entry->err =
      domain_->settings().only_eio && is_transmit(failed) ? FI_EIO : error_of(failed.error);
  entry->prov_errno = failed.error;
  error_data_ = domain_->nic().name();
  if (entry->err_data_size == 0) {
    entry->err_data = error_data_.data();
  } else {
    error_data_ = error_data_.substr(0, entry->err_data_size - 1);
    std::memcpy(entry->err_data, error_data_.c_str(), error_data_.size() + 1);
  }
  entry->err_data_size = error_data_.size() + 1;
  return 1;
}

ssize_t CompletionQueue::wait(void* entries, std::size_t count, const void* /*condition*/,
                              int timeout_ms) {
  return wait_.block(
      *lock(), timeout_ms, [&] { return read(entries, count); }, [&] { return may_sleep(); });
}

ssize_t CompletionQueue::wait_from(void* entries, std::size_t count, fi_addr_t* sources,
                                   const void* condition, int timeout_ms) {
  const ssize_t done = wait(entries, count, condition, timeout_ms);
  std::fill_n(sources, done, FI_ADDR_NOTAVAIL);
  return done;
}

int CompletionQueue::signal() {
  wait_.interrupt();
  return 0;
}

}  // namespace strict

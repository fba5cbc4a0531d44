#include "event_queue.hpp"

#include <algorithm>

#include "causes.hpp"

namespace strict {
namespace {

struct EventQueueOps {
  fi_ops fid = basic_ops<EventQueue>();
  fi_ops_eq eq{sizeof eq,   locked<&EventQueue::read>,   locked<&EventQueue::read_error>,
               unsupported, unlocked<&EventQueue::wait>, event_error_text};
};

EventQueueOps& event_queue_ops() {
  static EventQueueOps all = [] {
    EventQueueOps ops;
    ops.fid.control = locked<&EventQueue::control>;
    return ops;
  }();
  return all;
}

}  // namespace

EventQueue::EventQueue(Fabric& fabric, const fi_eq_attr& attributes, void* context)
    : Object(fabric.lock(), FI_CLASS_EQ, context, event_queue_ops().fid),
      fabric_(fabric),
      tcp_(fabric.tcp()),
      wait_(attributes.wait_obj, true) {
  fid()->ops = &event_queue_ops().eq;
  wait_.watch(tcp_.queue());
}

void EventQueue::push(struct fid& source, TcpEvent event) {
  entries_.push_back({&source, std::move(event)});
  wait_.wake();
}

void EventQueue::discard(const struct fid& source) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.source == &source; });
}

bool EventQueue::may_sleep() {
  if (!entries_.empty()) {
    return false;
  }
  wait_.reset();
  struct fid* queue = tcp_.queue();
  return !tcp_.is_due() && fi_trywait(&fabric_->tcp(), &queue, 1) == 0;
}

ssize_t EventQueue::read(std::uint32_t* type, void* buffer, std::size_t size, std::uint64_t flags) {
  if (flags != 0) {
    return -FI_EBADFLAGS;
  }
  ++reads_;
  tcp_.dispatch();
  if (entries_.empty()) {
    return -FI_EAGAIN;
  }
  auto& [source, event] = entries_.front();
  if (event.error != 0) {
    return -FI_EAVAIL;
  }
  if (size < sizeof(fi_eq_cm_entry)) {
    return -FI_ETOOSMALL;
  }
  auto* entry = static_cast<fi_eq_cm_entry*>(buffer);
  *type = event.type;
  entry->fid = source;
  entry->info = event.request.release();
  const std::size_t data_size = std::min(event.data.size(), size - sizeof *entry);
  std::copy_n(event.data.begin(), data_size, static_cast<std::byte*>(buffer) + sizeof *entry);
  entries_.pop_front();
  return static_cast<ssize_t>(sizeof *entry + data_size);
}

ssize_t EventQueue::read_error(fi_eq_err_entry* entry, std::uint64_t /*flags*/) {
  if (entries_.empty() || entries_.front().event.error == 0) {
    return -FI_EAGAIN;
  }
  auto& [source, event] = entries_.front();
  entry->fid = source;
  entry->context = source->context;
  entry->data = 0;
  entry->err = event.error == cause::kLinkDown ? FI_ECONNREFUSED : event.error;
  entry->prov_errno = event.error;
  last_error_data_ = std::move(event.data);
  if (entry->err_data_size == 0) {
    entry->err_data = last_error_data_.empty() ? nullptr : last_error_data_.data();
    entry->err_data_size = last_error_data_.size();
  } else {
    entry->err_data_size = std::min(entry->err_data_size, last_error_data_.size());
    std::copy_n(last_error_data_.begin(), entry->err_data_size,
                static_cast<std::byte*>(entry->err_data));
  }
  entries_.pop_front();
  return sizeof *entry;
}

ssize_t EventQueue::wait(std::uint32_t* type, void* buffer, std::size_t size, int timeout_ms,
                         std::uint64_t flags) {
  return wait_.block(
      *lock(), timeout_ms, [&] { return read(type, buffer, size, flags); },
      [&] { return may_sleep(); });
}

}  // namespace strict

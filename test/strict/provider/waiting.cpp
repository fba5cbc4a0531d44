#include "waiting.hpp"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <unordered_set>

namespace strict {
namespace {

struct WaitObjects {
  std::mutex mutex;
  std::unordered_set<WaitObject*> open;
};

// Never destroyed, as a program may close its queues after static destructors have run.
WaitObjects& wait_objects() {
  static auto* const all = new WaitObjects;
  return *all;
}

}  // namespace

FileDescriptor::FileDescriptor(int number) : number_(number) {
  if (number < 0) {
    throw Failure(-errno);
  }
}

FileDescriptor::~FileDescriptor() { close(number_); }

WaitObject::WaitObject(fi_wait_obj kind, bool offers_fd)
    : kind_(kind),
      offers_fd_(offers_fd),
      set_(epoll_create1(EPOLL_CLOEXEC)),
      signal_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (kind != FI_WAIT_NONE && kind != FI_WAIT_UNSPEC && (kind != FI_WAIT_FD || !offers_fd)) {
    throw Failure(-FI_ENOSYS);
  }
  watch(signal_.get());
  const std::scoped_lock held(wait_objects().mutex);
  wait_objects().open.insert(this);
}

WaitObject::~WaitObject() {
  const std::scoped_lock held(wait_objects().mutex);
  wait_objects().open.erase(this);
}

void WaitObject::wake_all() {
  const std::scoped_lock held(wait_objects().mutex);
  for (WaitObject* each : wait_objects().open) {
    // In this order, so that a reset() in between leaves no signal behind for good.
    eventfd_write(each->signal_.get(), 1);
    each->woken_with_all_ = true;
  }
}

void WaitObject::watch(int descriptor) {
  epoll_event event{};
  event.events = EPOLLIN;
  if (epoll_ctl(set_.get(), EPOLL_CTL_ADD, descriptor, &event) != 0) {
    throw Failure(-errno);
  }
}

void WaitObject::watch(fid* tcp_queue) {
  int descriptor = -1;
  check(fi_control(tcp_queue, FI_GETWAIT, &descriptor));
  watch(descriptor);
}

void WaitObject::wake() {
  if (!std::exchange(awake_, true)) {
    eventfd_write(signal_.get(), 1);
  }
}

void WaitObject::reset() {
  const bool with_all = woken_with_all_.exchange(false);
  if (std::exchange(awake_, false) || with_all) {
    eventfd_t count = 0;
    eventfd_read(signal_.get(), &count);
  }
}

void WaitObject::interrupt() {
  interrupted_ = true;
  wake();
}

int WaitObject::control(int command, void* argument) const {
  if (command != FI_GETWAIT && command != FI_GETWAITOBJ) {
    return -FI_ENOSYS;
  }
  if (kind_ == FI_WAIT_NONE || !offers_fd_) {
    return -FI_ENODATA;
  }
  if (command == FI_GETWAIT) {
    *static_cast<int*>(argument) = set_.get();
  } else {
    *static_cast<fi_wait_obj*>(argument) = FI_WAIT_FD;
  }
  return 0;
}

void WaitObject::sleep(int timeout_ms) const {
  pollfd watched{set_.get(), POLLIN, 0};
  poll(&watched, 1, timeout_ms);
}

}  // namespace strict

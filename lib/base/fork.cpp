#include "base/fork.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <memory>
#include <vector>

namespace yonder::base {
namespace {

/// The wait is limited, because a delaying thread may need a lock that another fork handler took.
constexpr Duration longest_fork_delay = std::chrono::seconds(10);

struct ForkState {
  Mutex mutex;
  CondVar changed;
  unsigned delaying_threads GUARDED_BY(mutex) = 0;
  unsigned waiting_forks GUARDED_BY(mutex) = 0;
  /// Each socket's inode, by file descriptor. The inode tells whether a number was closed and
  /// reused, so closing needs no call here.
  std::vector<ino_t> sockets GUARDED_BY(mutex);
};

thread_local unsigned own_delays = 0;

ino_t socket_inode(int fd) {
  struct stat status {};
  return fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

ForkState& fork_state();

void before_fork() UNCHECKED_LOCKING {
  ForkState& state = fork_state();
  state.mutex.lock();
  ++state.waiting_forks;
  const Time deadline = after(longest_fork_delay);
  while (state.delaying_threads > (own_delays > 0 ? 1U : 0U) &&
         state.changed.wait_until(state.mutex, deadline)) {
  }
  --state.waiting_forks;
}

void after_fork_in_parent() UNCHECKED_LOCKING {
  fork_state().changed.notify_all();
  fork_state().mutex.unlock();
}

// The numbers stay taken, because the objects that the child inherited may still close them.
void after_fork_in_child() UNCHECKED_LOCKING {
  ForkState& state = fork_state();
  const int null = state.sockets.empty() ? -1 : open("/dev/null", O_RDWR | O_CLOEXEC);
  for (int fd = 0; null >= 0 && fd < std::ssize(state.sockets); ++fd) {
    if (state.sockets[fd] != 0 && state.sockets[fd] == socket_inode(fd)) {
      dup3(null, fd, O_CLOEXEC);
    }
  }
  close(null);
  state.sockets.clear();
  state.delaying_threads = own_delays > 0 ? 1 : 0;
  state.waiting_forks = 0;
  std::construct_at(&state.changed);  // Its waiters were threads of the parent.
  state.mutex.unlock();
}

ForkState& fork_state() {
  static ForkState& state = *new ForkState;
  return state;
}

// NOLINTNEXTLINE(bugprone-unhandled-exception-at-new)
[[maybe_unused]] const int handling_forks =
    (fork_state(), pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child));

}  // namespace

ForkDelay::ForkDelay() {
  if (own_delays++ == 0) {
    ForkState& state = fork_state();
    const Lock lock(state.mutex);
    while (state.waiting_forks > 0) {
      state.changed.wait(state.mutex);
    }
    ++state.delaying_threads;
  }
}

ForkDelay::~ForkDelay() {
  if (--own_delays == 0) {
    ForkState& state = fork_state();
    const Lock lock(state.mutex);
    --state.delaying_threads;
    state.changed.notify_all();
  }
}

Mutex& fork_mutex() { return fork_state().mutex; }

int open_for_this_process(const std::function<int()>& open) {
  ForkState& state = fork_state();
  const Lock lock(state.mutex);
  const int socket = open();
  if (socket >= 0) {
    state.sockets.resize(std::max<std::size_t>(state.sockets.size(), socket + 1));
    state.sockets[socket] = socket_inode(socket);
  }
  return socket;
}

bool is_for_this_process(int socket) {
  ForkState& state = fork_state();
  const Lock lock(state.mutex);
  return socket >= 0 && socket < std::ssize(state.sockets) && state.sockets[socket] != 0 &&
         state.sockets[socket] == socket_inode(socket);
}

std::uint32_t pid_namespace() {
  struct stat status {};
  return stat("/proc/self/ns/pid", &status) == 0 ? static_cast<std::uint32_t>(status.st_ino) : 0;
}

}  // namespace yonder::base

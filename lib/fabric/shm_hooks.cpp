#include "fabric/shm_hooks.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <climits>
#include <optional>
#include <thread>
#include <utility>

#include "base/fd.hpp"
#include "base/fork.hpp"
#include "fabric/own_sockets.hpp"

namespace yonder::fabric {
namespace {

/// shm names an endpoint's segment "PID:USER:COUNT". Two containers can have the same PID and user,
/// so Yonder's endpoints put a tag for the PID namespace in the user's place. It is negative, which
/// tells their segments from those of other libraries.
struct SegmentName {
  static std::optional<SegmentName> parse(std::string_view text) {
    SegmentName name;
    const char* const end = text.data() + text.size();
    const char* const colon = std::from_chars(text.data(), end, name.pid).ptr;
    if (colon == end || *colon != ':') {
      return std::nullopt;
    }
    std::from_chars(colon + 1, end, name.tag);
    return name.tag < 0 ? std::optional(name) : std::nullopt;
  }

  pid_t pid = 0;
  int tag = 0;
};

/// The peer's segment that this thread opened last.
struct PeerSegment {
  int fd = -1;
  std::array<char, NAME_MAX + 1> name{};
  pid_t foreign_pid = 0;  ///< This is 0 if the peer is in our PID namespace.
};

thread_local PeerSegment peer_segment;
thread_local bool segment_lacks_room = false;

int namespace_tag() { return static_cast<int>(base::pid_namespace() | 1U << 31U); }

uid_t user_in_name() {
  return OwnSockets::provider() == "shm" ? static_cast<uid_t>(namespace_tag()) : getuid();
}

int open_segment(const char* name, int flags, mode_t mode) {
  const auto parts = OwnSockets::is_marked() ? SegmentName::parse(name) : std::nullopt;
  const bool creates = (flags & O_CREAT) != 0;
  if (parts && (flags & O_EXCL) != 0) {
    // Only a dead process can have had this name. shm would take it for a live one, by its PID.
    shm_unlink(name);
  }
  const int fd = shm_open(name, flags, mode);
  if (parts && !creates && fd >= 0) {
    peer_segment = {.fd = fd, .foreign_pid = parts->tag == namespace_tag() ? 0 : parts->pid};
    std::string_view(name).copy(peer_segment.name.data(), NAME_MAX);
  }
  return fd;
}

/// An endpoint has one peer. Once that has mapped the segment, the name can go, and then the memory
/// ends with the two processes however they end.
int close_and_unlink(int fd) {
  if (fd >= 0 && fd == peer_segment.fd) {
    peer_segment.fd = -1;
    shm_unlink(peer_segment.name.data());
  }
  return close(fd);
}

bool is_allocated(int fd, off_t size) {
  int problem = 0;
  while ((problem = posix_fallocate(fd, 0, size)) == EINTR) {
  }
  return problem == 0;
}

/// Touching a page of a sparse file raises SIGBUS if /dev/shm is full, so all are allocated first.
/// An endpoint that fails to enable crashes when it is polled or closed. So if there is no room, it
/// gets private memory to fail in good order with.
int allocate_segment(int fd, off_t size) {
  if (OwnSockets::provider() == "shm" && !is_allocated(fd, size)) {
    segment_lacks_room = true;
    const base::Fd substitute(memfd_create("yonder-shm", MFD_CLOEXEC));
    if (dup3(substitute.get(), fd, O_CLOEXEC) < 0) {
      return -1;
    }
  }
  return ftruncate(fd, size);
}

/// shm finds out whether it may copy between the two processes by writing one word to the peer's
/// PID. Across PID namespaces that is some other process, so the trial must fail. shm then copies
/// through its segments.
long system_call(long number, long first, long second, long third, long fourth, long fifth,
                 long sixth) {
  if (number == SYS_process_vm_writev && static_cast<pid_t>(first) == peer_segment.foreign_pid &&
      reinterpret_cast<const iovec*>(second)->iov_len == sizeof(pid_t)) {  // NOLINT(*-int-to-ptr)
    peer_segment.foreign_pid = 0;
    errno = ESRCH;
    return -1;
  }
  return syscall(number, first, second, third, fourth, fifth, sixth);
}

}  // namespace

void* shm_wrapper_for(std::string_view name) {
  if (name == "getuid") {
    return reinterpret_cast<void*>(&user_in_name);
  }
  if (name == "shm_open") {
    return reinterpret_cast<void*>(&open_segment);
  }
  if (name == "close") {
    return reinterpret_cast<void*>(&close_and_unlink);
  }
  if (name == "ftruncate" || name == "ftruncate64") {
    return reinterpret_cast<void*>(&allocate_segment);
  }
  return name == "syscall" ? reinterpret_cast<void*>(&system_call) : nullptr;
}

bool is_shm_short_of_room() {
  // libfabric asks for room for one segment on each of the machine's cores.
  constexpr std::uint64_t segment_size = std::uint64_t{16} << 20U;
  struct statvfs status {};
  return statvfs("/dev/shm", &status) == 0 &&
         status.f_bavail * status.f_bsize < segment_size * std::thread::hardware_concurrency();
}

void require_segment_in_shm() {
  if (std::exchange(segment_lacks_room, false)) {
    throw shm_is_full();
  }
}

Error shm_is_full() {
  return {ErrorCode::out_of_resources,
          "/dev/shm has too little room for the shm provider, which takes up to 16 MiB at each end "
          "of each lane; enlarge it (docker run --shm-size), or use another provider"};
}

}  // namespace yonder::fabric

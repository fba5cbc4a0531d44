#include "peer/local_peer.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <array>
#include <fstream>
#include <system_error>
#include <thread>

#include "base/error.hpp"
#include "base/random.hpp"

namespace yonder::peer {
namespace {

std::shared_ptr<ControlFlags> map_flags(const base::Fd& fd, int protection) {
  void* page = mmap(nullptr, sizeof(ControlFlags), protection, MAP_SHARED, fd.get(), 0);
  if (page == MAP_FAILED) {
    throw base::system_error("map a shared page");
  }
  return {static_cast<ControlFlags*>(page),
          [](ControlFlags* flags) { munmap(flags, sizeof(ControlFlags)); }};
}

bool is_memfd_named(const std::string& path, const std::string& name) {
  std::array<char, 256> target{};
  return readlink(path.c_str(), target.data(), target.size() - 1) > 0 &&
         target.data() == base::concat("/memfd:", name, " (deleted)");
}

}  // namespace

const std::string& host_identity() {
  static const std::string identity = [] {
    std::string text;
    std::ifstream("/proc/sys/kernel/random/boot_id") >> text;
    return text.empty() ? base::concat(base::random_id()) : text;
  }();
  return identity;
}

ControlPage::ControlPage(const std::string& name)
    : fd_(memfd_create(name.c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING)) {
  if (!fd_ || ftruncate(fd_.get(), sizeof(ControlFlags)) != 0 ||
      fcntl(fd_.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) {
    throw base::system_error("create a shared page");
  }
  flags_ = map_flags(fd_, PROT_READ | PROT_WRITE);
}

ControlPageAddress ControlPage::address() const {
  return {static_cast<std::uint32_t>(getpid()), static_cast<std::uint32_t>(fd_.get()),
          reinterpret_cast<std::uintptr_t>(flags_.get())};
}

LocalPeer::LocalPeer(const ControlPageAddress& address, const std::string& name)
    : pid_(static_cast<pid_t>(address.pid)) {
  const std::string path = base::concat("/proc/", address.pid, "/fd/", address.fd);
  // The name is checked before opening, because opening a device can have effects.
  const base::Fd fd(is_memfd_named(path, name)
                        ? open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)
                        : -1);
  struct stat status {};
  if (!fd || fstat(fd.get(), &status) != 0 || status.st_uid != geteuid() ||
      !is_memfd_named(base::concat("/proc/self/fd/", fd.get()), name) ||
      (fcntl(fd.get(), F_GET_SEALS) & F_SEAL_SHRINK) == 0 ||
      status.st_size < static_cast<off_t>(sizeof(ControlFlags))) {
    base::fail(ErrorCode::access_denied,
               "the peer's process is out of reach: it runs as another user, in another PID "
               "namespace, or behind a proxy");
  }
  flags_ = map_flags(fd, PROT_READ);

  std::uint32_t probe = 0;
  const iovec to{&probe, sizeof probe};
  const iovec from{reinterpret_cast<void*>(address.pointer), sizeof probe};  // NOLINT(*-to-ptr)
  if (const int number = read({&to, 1}, {&from, 1}, sizeof probe); number != 0) {
    no_read_reason_ = base::reason("cross-process copy is forbidden (process_vm_readv: ",
                                   std::generic_category().message(number),
                                   "); use Context::allocate, or allow ptrace between the two");
  }
}

bool LocalPeer::is_this_process() const { return pid_ == getpid(); }

void LocalPeer::await_copies(base::Time deadline) const {
  while (flags_->copies != 0 && base::Clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
}

int LocalPeer::read(std::span<const iovec> to, std::span<const iovec> from,
                    std::uint64_t total) const {
  const ssize_t count = process_vm_readv(pid_, to.data(), to.size(), from.data(), from.size(), 0);
  if (count < 0) {
    return errno;
  }
  return static_cast<std::uint64_t>(count) == total ? 0 : EFAULT;
}

}  // namespace yonder::peer

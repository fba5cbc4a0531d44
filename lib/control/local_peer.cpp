#include "control/local_peer.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <array>
#include <fstream>
#include <mutex>
#include <system_error>
#include <utility>

#include "base/error.hpp"
#include "base/executor.hpp"
#include "base/fork.hpp"
#include "base/random.hpp"
#include "memory/range.hpp"

namespace yonder::control {
namespace {

constexpr int open_flags = O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY;

/// Up to this size, reading the peer's memory file is quicker than process_vm_readv.
constexpr std::uint64_t small_load_bytes = 8192;

struct PageContents {
  ControlFlags flags;
  StoreFlags store;
};

/// Release 0.1 sizes its file for the flags alone, but a mapping has the whole page.
StoreFlags& store_flags_after(ControlFlags& flags) {
  return reinterpret_cast<PageContents&>(flags).store;
}

struct TwinContents {
  std::array<std::byte, sizeof(ControlFlags)> flags;
  std::uint32_t pid_namespace;
};

std::shared_ptr<ControlFlags> map_flags(const base::Fd& fd) {
  void* page = mmap(nullptr, sizeof(ControlFlags), PROT_READ | PROT_WRITE, MAP_SHARED, fd.get(), 0);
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

bool is_own_page(const base::Fd& fd) {
  struct stat status {};
  return fd && fstat(fd.get(), &status) == 0 && S_ISREG(status.st_mode) &&
         status.st_uid == geteuid() && status.st_size >= static_cast<off_t>(sizeof(ControlFlags));
}

base::Fd open_page(const wire::PageAddress& address, const std::string& name) {
  const std::string path = base::concat("/proc/", address.pid, "/fd/", address.fd);
  // The name is checked before opening, because opening a device can have effects.
  base::Fd fd(is_memfd_named(path, name) ? open(path.c_str(), open_flags) : -1);
  if (!is_own_page(fd) || !is_memfd_named(base::concat("/proc/self/fd/", fd.get()), name) ||
      (fcntl(fd.get(), F_GET_SEALS) & F_SEAL_SHRINK) == 0) {
    base::fail(ErrorCode::access_denied,
               "the peer's process is out of reach: it runs as another user, behind a proxy, or in "
               "another PID namespace without the same YONDER_LOCAL_DIRECTORY");
  }
  return fd;
}

/// Returns an empty Fd unless there is such a twin, and it comes from another PID namespace.
base::Fd open_foreign_twin(const std::string& name, const std::string& directory) {
  if (directory.empty()) {
    return {};
  }
  base::Fd fd(open(base::concat(directory, "/", name).c_str(), open_flags | O_NOFOLLOW));
  TwinContents contents{};
  const bool is_foreign = is_own_page(fd) &&
                          pread(fd.get(), &contents, sizeof contents, 0) == sizeof contents &&
                          contents.pid_namespace != base::pid_namespace();
  return is_foreign ? std::move(fd) : base::Fd();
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

ControlPage::ControlPage(const std::string& name, const std::string& directory)
    : fd_(memfd_create(name.c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING)) {
  if (!fd_ || ftruncate(fd_.get(), sizeof(PageContents)) != 0 ||
      fcntl(fd_.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) {
    throw base::system_error("create a shared page");
  }
  flags_ = map_flags(fd_);
  if (directory.empty()) {
    return;
  }
  const std::string path = base::concat(directory, "/", name);
  const base::Fd file(open(path.c_str(), open_flags | O_CREAT | O_EXCL, 0600));
  if (file) {
    twin_name_ = {nullptr, [path](void*) { unlink(path.c_str()); }};
  }
  const TwinContents contents{{}, base::pid_namespace()};
  if (!file || write(file.get(), &contents, sizeof contents) != sizeof contents) {
    throw base::system_error("create a shared page in " + base::quote(directory));
  }
  twin_ = map_flags(file);
}

void ControlPage::close_descriptor() {
  fd_.reset();
  twin_name_.reset();
}

void ControlPage::signal_cut_off() {
  flags_->cut_off = 1;
  if (twin_) {
    twin_->cut_off = 1;
  }
}

ControlPage::CopyGuard ControlPage::signal_copy() const {
  ++flags_->copies;
  if (twin_) {
    ++twin_->copies;
  }
  return {flags_.get(), EndCopy{twin_.get()}};
}

StoreFlags& ControlPage::store_flags() const { return store_flags_after(*flags_); }

wire::PageAddress ControlPage::address() const {
  return {static_cast<std::uint32_t>(getpid()), static_cast<std::uint32_t>(fd_.get()),
          reinterpret_cast<std::uintptr_t>(flags_.get())};
}

struct LocalPeer::Pins {
  struct Pin {
    std::once_flag tried;
    std::shared_ptr<void> pinning;
    std::atomic<bool> is_held = false;
  };

  explicit Pins(std::shared_ptr<ControlFlags> flags) : page(std::move(flags)) {}

  std::shared_ptr<ControlFlags> page;  ///< It has to stay mapped until it is unpinned.
  std::array<Pin, 4> by_kind;
};

LocalPeer::LocalPeer(const wire::PageAddress& address, const std::string& name,
                     const std::string& directory) {
  const base::Fd twin = open_foreign_twin(name, directory);
  flags_ = twin ? map_flags(twin) : map_flags(open_page(address, name));
  pins_ = base::with_blocking_release(flags_.get(), std::make_shared<Pins>(flags_));
  if (twin) {
    no_read_reason_ = base::reason("host memory cannot be shared with another PID namespace");
    return;
  }

  pid_ = static_cast<pid_t>(address.pid);
  page_address_ = address.pointer;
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

void LocalPeer::pin_flags(memory::Device& device) const {
  Pins::Pin& pin = pins_->by_kind.at(static_cast<std::size_t>(device.memory().kind));
  std::call_once(pin.tried, [&] {
    try {
      pin.pinning = device.pin(reinterpret_cast<std::byte*>(flags_.get()), memory::page_size());
      pin.is_held = true;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the owner copies instead.
    }
  });
}

const std::atomic<std::uint32_t>* LocalPeer::pinned_cut_off(Memory::Kind kind) const {
  return pins_->by_kind.at(static_cast<std::size_t>(kind)).is_held ? &flags_->cut_off : nullptr;
}

int LocalPeer::read(std::span<const iovec> to, std::span<const iovec> from,
                    std::uint64_t total) const {
  if (!shares_pid_namespace()) {
    return ESRCH;
  }
  const ssize_t count = process_vm_readv(pid_, to.data(), to.size(), from.data(), from.size(), 0);
  if (count < 0) {
    return errno;
  }
  return static_cast<std::uint64_t>(count) == total ? 0 : EFAULT;
}

// Unlike a process id, an open file cannot come to mean another process. The mark shows that the id
// had not been reused before the file was opened.
int LocalPeer::memory_file() const {
  std::call_once(memory_->tried, [this] {
    if (no_read_reason_) {
      return;
    }
    base::Fd file(open(base::concat("/proc/", pid_, "/mem").c_str(), O_RDWR | O_CLOEXEC));
    const std::uint64_t mark = store_flags_after(*flags_).mark = base::random_id();
    const std::uint64_t address =
        page_address_ + offsetof(PageContents, store) + offsetof(StoreFlags, mark);
    std::uint64_t found = 0;
    if (file && pread(file.get(), &found, sizeof found, static_cast<off_t>(address)) > 0 &&
        found == mark) {
      memory_->fd = std::move(file);
    }
  });
  return memory_->fd.get();
}

bool LocalPeer::load(std::byte* to, std::uint64_t address, std::uint64_t size) const {
  if (size <= small_load_bytes && memory_file() >= 0) {
    return std::cmp_equal(pread(memory_file(), to, size, static_cast<off_t>(address)), size);
  }
  const iovec here{to, size};
  const iovec there{base::pointer_to(address), size};
  return read({&here, 1}, {&there, 1}, size) == 0;
}

bool LocalPeer::store(const ControlPage& own, ConstSpan from, std::uint64_t address) const {
  const int file = memory_file();
  iovec& source = own.store_flags().source;
  source.iov_base = const_cast<void*>(from.data());  // NOLINT(*-const-cast)
  std::atomic_ref(source.iov_len) = from.size();
  const ControlPage::CopyGuard guard = own.signal_copy();
  return file >= 0 && !has_cut_us_off() &&
         std::cmp_equal(pwritev(file, &source, 1, static_cast<off_t>(address)), from.size());
}

void LocalPeer::withdraw_store() const {
  if (shares_pid_namespace()) {
    std::atomic_ref(store_flags_after(*flags_).source.iov_len) = 0;
  }
}

}  // namespace yonder::control

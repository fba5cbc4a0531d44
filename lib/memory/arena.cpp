#include "memory/arena.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <limits>
#include <string_view>

#include "base/error.hpp"
#include "memory/process.hpp"
#include "memory/range.hpp"

namespace yonder::memory {
namespace {

constexpr std::uint64_t huge_page_size = 2U << 20U;

struct ArenaHandle {
  std::uint32_t pid;
  std::uint32_t fd;
  std::uint64_t inode;
  std::uint64_t nonce;  // The file starts with this too, because pids and inodes get reused.
  std::uint64_t offset;
  std::uint64_t size;
};

/// A huge page needs both its file offset and its address aligned.
std::uint64_t alignment_for(std::uint64_t size) {
  return size >= huge_page_size ? huge_page_size : page_size();
}

/// Returns the file size limit. Growing a file past it would kill the process with SIGXFSZ.
std::uint64_t largest_file() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_FSIZE, &limit);
  return std::min<std::uint64_t>(limit.rlim_cur, std::numeric_limits<off_t>::max());
}

std::shared_ptr<const base::Fd> create_file(const std::string& name) {
  base::Fd file(memfd_create(name.c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING));
  const std::uint64_t nonce = process_nonce();
  if (!file || pwrite(file.get(), &nonce, sizeof nonce, 0) < 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) != 0) {
    throw base::system_error("create shared memory");
  }
  return std::make_shared<const base::Fd>(std::move(file));
}

struct stat status_of(const base::Fd& file) {
  struct stat status {};
  if (fstat(file.get(), &status) != 0) {
    throw base::system_error("examine shared memory");
  }
  return status;
}

base::Fd open_owners_file(const std::string& path, int flags) {
  base::Fd file(::open(path.c_str(), flags | O_CLOEXEC));
  if (file) {
    return file;
  }
  if (errno == ENOENT) {
    base::fail(ErrorCode::not_found,
               "cannot map the owner's memory: its process is gone, or in another PID namespace");
  }
  if (errno == EACCES || errno == EPERM) {
    base::fail(
        ErrorCode::access_denied,
        "cannot map the owner's memory: it is another user's, or a security policy hides it");
  }
  throw base::system_error("open the owner's memory");
}

bool is_memfd_named(const std::string& link, const std::string& name) {
  std::array<char, 128> buffer{};
  const ssize_t length = readlink(link.c_str(), buffer.data(), buffer.size());
  const std::string_view target(buffer.data(), std::max<ssize_t>(length, 0));
  return target.substr(0, target.find(' ')).ends_with("memfd:" + name);
}

void require_same_file(bool holds) {
  if (!holds) {
    base::fail(ErrorCode::not_found,
               "cannot map the owner's memory: its handle names no such memory on this host");
  }
}

}  // namespace

FileMapping::FileMapping(const Extent& extent, int protection) : size_(extent.size) {
  const std::uint64_t length = round_up(size_, page_size());
  const std::uint64_t alignment = alignment_for(size_);
  const std::uint64_t slack = alignment - page_size();
  void* room = mmap(nullptr, length + slack, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) {
    throw base::system_error(base::concat("map ", size_, " bytes of memory"));
  }
  const std::uint64_t before = round_up(address_of(room), alignment) - address_of(room);
  data_ = static_cast<std::byte*>(room) + before;
  if (mmap(data_, length, protection, MAP_SHARED | MAP_FIXED, extent.file->get(),
           static_cast<off_t>(extent.offset)) == MAP_FAILED) {
    const int number = errno;
    munmap(room, length + slack);
    throw base::system_error(base::concat("map ", size_, " bytes of memory"), number);
  }
  if (before > 0) {
    munmap(room, before);
  }
  if (before < slack) {
    munmap(data_ + length, slack - before);
  }
  if (alignment == huge_page_size) {
    madvise(data_, length, MADV_HUGEPAGE);
  }
}

FileMapping::~FileMapping() { munmap(data_, size_); }

void FileMapping::make_private(const Extent* extent, int protection) noexcept {
  const int flags = MAP_PRIVATE | MAP_NORESERVE | MAP_FIXED;
  (void)(extent != nullptr ? mmap(data_, size_, protection, flags, extent->file->get(),
                                  static_cast<off_t>(extent->offset))
                           : mmap(data_, size_, protection, flags | MAP_ANONYMOUS, -1, 0));
}

Extent Arena::carve(std::uint64_t size) {
  const std::uint64_t alignment = alignment_for(size);
  const std::uint64_t length = round_up(size, page_size());
  const std::uint64_t limit = largest_file();
  if (!fits(alignment, length, limit)) {
    base::fail(ErrorCode::out_of_resources, "cannot allocate ", size,
               " bytes of shared memory: the file size limit is ", limit,
               " bytes, raise it with 'ulimit -f'");
  }
  const base::Lock lock(mutex_);
  if (!file_ || !fits(round_up(end_, alignment), length, limit)) {
    file_ = create_file(name_);
    end_ = sizeof(ArenaHandle::nonce);
  }
  const std::uint64_t offset = round_up(end_, alignment);
  if (ftruncate(file_->get(), static_cast<off_t>(offset + length)) != 0) {
    throw base::system_error("grow shared memory");
  }
  end_ = offset + length;
  return {file_, offset, size};
}

Extent Arena::open(base::ByteView handle, bool writable) const {
  base::Reader reader(handle, ErrorCode::incompatible_peer, "the handle of shared memory");
  const auto named = reader.get<ArenaHandle>();
  reader.require(reader.rest().empty(), "it is too long");
  reader.require(named.size > 0 && named.offset > 0 && named.offset % page_size() == 0,
                 "it names no allocation");

  // O_PATH first: really opening a pipe or a device could block or have effects.
  const base::Fd place =
      open_owners_file(base::concat("/proc/", named.pid, "/fd/", named.fd), O_PATH);
  const std::string link = base::concat("/proc/self/fd/", place.get());
  const struct stat status = status_of(place);
  require_same_file(S_ISREG(status.st_mode) && status.st_ino == named.inode &&
                    is_memfd_named(link, name_));

  base::Fd file = open_owners_file(link, writable ? O_RDWR : O_RDONLY);
  const int seals = fcntl(file.get(), F_GET_SEALS);
  std::uint64_t nonce = 0;
  require_same_file(seals >= 0 && (seals & F_SEAL_SHRINK) != 0 &&
                    pread(file.get(), &nonce, sizeof nonce, 0) > 0 && nonce == named.nonce);
  reader.require(fits(named.offset, named.size, status_of(file).st_size),
                 "it reaches past the owner's memory");
  return {std::make_shared<const base::Fd>(std::move(file)), named.offset, named.size};
}

ArenaBlock::~ArenaBlock() {
  if (!fork_detector_.inherited()) {
    fallocate(extent_.file->get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              static_cast<off_t>(extent_.offset),
              static_cast<off_t>(round_up(extent_.size, page_size())));
  }
}

base::Bytes ArenaBlock::handle() const {
  base::Bytes bytes;
  base::Writer(bytes).put(ArenaHandle{.pid = static_cast<std::uint32_t>(getpid()),
                                      .fd = static_cast<std::uint32_t>(extent_.file->get()),
                                      .inode = status_of(*extent_.file).st_ino,
                                      .nonce = process_nonce(),
                                      .offset = extent_.offset,
                                      .size = extent_.size});
  return bytes;
}

}  // namespace yonder::memory

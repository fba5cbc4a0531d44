#include "cli/input.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "cli/quantity.hpp"
#include "cli/streams.hpp"

namespace yonder::cli {
namespace {

constexpr std::uint64_t spool_block_size = 64 * kib;
constexpr std::uint64_t most_in_memory = 16 * mib;
constexpr std::uint64_t upload_block_size = 8 * mib;

/// The bytes left in a file that can be trusted to know them.
std::optional<std::uint64_t> known_size(int fd) {
  struct stat status {};
  if (fstat(fd, &status) != 0 || !(S_ISREG(status.st_mode) || S_ISBLK(status.st_mode))) {
    return std::nullopt;
  }
  const off_t here = lseek(fd, 0, SEEK_CUR);
  const off_t end = lseek(fd, 0, SEEK_END);
  lseek(fd, here, SEEK_SET);
  // Files under /proc and /sys claim to hold nothing or one page, whatever they hold.
  if (here < 0 || end - here <= static_cast<off_t>(spool_block_size)) {
    return std::nullopt;
  }
  return end - here;
}

base::Fd create_nameless_file(const std::string& folder, std::string_view label) {
  std::string path = folder + "/yonder-XXXXXX";
  base::Fd file(mkostemp(path.data(), O_CLOEXEC));
  if (!file) {
    const int number = errno;
    throw base::system_error(base::concat("create ", label), number);
  }
  unlink(path.c_str());
  return file;
}

}  // namespace

Input::Input(const std::string& path, std::uint64_t limit)
    : label_(path == "-" ? "standard input" : base::quote(path)) {
  rest_.reset(path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                          : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!rest_) {
    const int number = errno;
    throw base::system_error("open " + label_, number);
  }
  if (const auto size = known_size(rest_.get())) {
    size_ = *size;
  } else {
    spool(limit);
  }
}

void Input::spool(std::uint64_t limit) {
  const base::Fd stream = std::move(rest_);
  const std::string configured = base::environment("TMPDIR");
  const std::string folder = configured.empty() ? "/tmp" : configured;
  const std::string spool_label =
      base::concat("a temporary copy of ", label_, " in ", base::quote(folder), " (TMPDIR)");

  base::Fd overflow;
  base::Bytes block(spool_block_size);
  for (std::size_t count = block.size(); count == block.size() && size_ <= limit;) {
    count = read_fully(stream.get(), block, label_);
    const auto bytes = std::span(block).first(count);
    size_ += count;
    if (size_ <= most_in_memory) {
      head_.insert(head_.end(), bytes.begin(), bytes.end());
      continue;
    }
    if (!overflow) {
      overflow = create_nameless_file(folder, spool_label);
    }
    write_fully(overflow.get(), bytes, spool_label);
  }
  if (overflow) {
    lseek(overflow.get(), 0, SEEK_SET);
  }
  rest_ = std::move(overflow);
}

void Input::read(Span to) {
  if (to.size() == 0) {
    return;
  }
  if (Memory::of(to.data()) == Memory::host()) {
    read_to_host({static_cast<std::byte*>(to.data()), to.size()});
    return;
  }
  base::Bytes block;
  for (std::uint64_t done = 0; done < to.size(); done += block.size()) {
    block.resize(std::min(upload_block_size, to.size() - done));
    read_to_host(block);
    copy(to.subspan(done, block.size()), block);
  }
}

void Input::read_to_host(std::span<std::byte> to) {
  const std::size_t from_head = std::min(to.size(), head_.size() - head_used_);
  std::ranges::copy(std::span(head_).subspan(head_used_, from_head), to.begin());
  head_used_ += from_head;
  to = to.subspan(from_head);
  if (read_fully(rest_.get(), to, label_) < to.size()) {
    base::fail(ErrorCode::system_failure, label_, " became shorter while it was being read");
  }
}

}  // namespace yonder::cli

#include "cli/output.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <random>

#include "cli/interrupt.hpp"
#include "cli/quantity.hpp"
#include "cli/streams.hpp"

namespace yonder::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t download_block_size = 8 * mib;

/// The regular file, present or not, that `path` leads to. Nothing if it leads to anything else.
std::optional<fs::path> replaceable_file(fs::path path) {
  std::error_code ignored;
  const fs::file_type type = fs::status(path, ignored).type();
  if (!path.has_filename() ||
      (type != fs::file_type::regular && type != fs::file_type::not_found)) {
    return std::nullopt;
  }
  while (fs::is_symlink(path, ignored)) {
    // /dev/stdout and /dev/fd/N stand for an open descriptor, not for the name that it had.
    if (fs::canonical(path.parent_path(), ignored).native().starts_with("/proc/")) {
      return std::nullopt;
    }
    path = path.parent_path() / fs::read_symlink(path);
  }
  return path;
}

}  // namespace

Output::Output(const std::string& path)
    : label_(path == "-" ? "standard output" : base::quote(path)) {
  if (path == "-") {
    file_.reset(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
  } else if (const auto destination = replaceable_file(path)) {
    open_beside(*destination);
  } else {
    open_in_place(path);
  }
}

Output::~Output() {
  if (!temporary_.empty()) {
    unlink(temporary_.c_str());
    remove_on_interrupt("");
  }
}

void Output::open_in_place(const std::string& path) {
  std::error_code ignored;
  const int keep_earlier_output = fs::is_regular_file(path, ignored) ? O_APPEND : 0;
  file_.reset(open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY | keep_earlier_output));
  if (!file_) {
    fail("open ");
  }
}

void Output::open_beside(const std::string& destination) {
  struct stat old {};
  const bool replaces = stat(destination.c_str(), &old) == 0;
  if (replaces && access(destination.c_str(), W_OK) != 0) {
    fail("replace ");
  }
  const std::string temporary =
      fs::path(destination).replace_filename(base::concat(".yonder-", std::random_device()()));
  remove_on_interrupt(temporary);
  file_.reset(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                   replaces ? S_IRUSR | S_IWUSR : DEFFILEMODE));
  if (!file_) {
    remove_on_interrupt("");
    fail(replaces ? "create a file beside " : "create ");
  }
  temporary_ = temporary;
  destination_ = destination;
  if (replaces) {
    // Only root may give a file away. The old group's rights must not go to another group.
    const bool same_group = fchown(file_.get(), old.st_uid, old.st_gid) == 0 ||
                            fchown(file_.get(), static_cast<uid_t>(-1), old.st_gid) == 0;
    fchmod(file_.get(), old.st_mode & (S_IRWXU | S_IRWXO | (same_group ? S_IRWXG : 0)));
  }
}

void Output::fail(const char* action) const {
  const int number = errno;
  throw base::system_error(action + label_, number);
}

bool Output::is_terminal() const { return isatty(file_.get()) != 0; }

void Output::write(ConstSpan from) {
  if (Memory::of(from.data()) == Memory::host()) {
    write_fully(file_.get(), {static_cast<const std::byte*>(from.data()), from.size()}, label_);
    return;
  }
  for (std::uint64_t done = 0; done < from.size(); done += download_.size()) {
    download_.resize(std::min(download_block_size, from.size() - done));
    copy(download_, from.subspan(done, download_.size()));
    write_fully(file_.get(), download_, label_);
  }
}

void Output::commit() {
  if (temporary_.empty()) {
    return;
  }
  // Network file systems report a full disk only when a descriptor is closed.
  if (close(dup(file_.get())) != 0) {
    fail("write to ");
  }
  throw_if_interrupted();
  if (std::rename(temporary_.c_str(), destination_.c_str()) != 0) {
    fail("replace ");
  }
  temporary_.clear();
  remove_on_interrupt("");
}

}  // namespace yonder::cli

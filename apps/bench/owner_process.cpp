#include "bench/owner_process.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <filesystem>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "cli/streams.hpp"

namespace yonder::bench {
namespace {

std::string read_address(const base::Fd& pipe) {
  constexpr std::string_view announcement = "listening on ";
  std::string line;
  for (std::byte next{}; cli::read_fully(pipe.get(), {&next, 1}, "the owner's output") == 1;) {
    if (next != std::byte{'\n'}) {
      line += static_cast<char>(next);
    } else if (line.starts_with(announcement)) {
      return line.substr(announcement.size());
    } else {
      line.clear();
    }
  }
  base::fail(ErrorCode::system_failure, "the bench's owner process did not start");
}

}  // namespace

OwnerProcess::OwnerProcess() {
  const std::string program = std::filesystem::read_symlink("/proc/self/exe");
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) {
    throw base::system_error("create a pipe");
  }
  const base::Fd from_child(ends[0]);
  base::Fd to_parent(ends[1]);

  const pid_t parent = getpid();
  child_ = fork();
  if (child_ < 0) {
    throw base::system_error("start the bench's owner process");
  }
  if (child_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (getppid() == parent && dup2(to_parent.get(), STDOUT_FILENO) >= 0) {
      execl(program.c_str(), "yonder", "bench", "--listen", "127.0.0.1:0", nullptr);
    }
    _exit(1);
  }
  to_parent.reset();
  try {
    address_ = read_address(from_child);
  } catch (...) {
    stop();
    throw;
  }
}

void OwnerProcess::stop() const {
  kill(child_, SIGTERM);
  waitpid(child_, nullptr, 0);
}

}  // namespace yonder::bench

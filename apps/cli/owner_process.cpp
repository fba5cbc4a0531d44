#include "cli/owner_process.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>
#include <utility>

#include "base/error.hpp"
#include "cli/streams.hpp"

namespace yonder::cli {
namespace {

std::string read_address(const base::Fd& pipe) {
  constexpr std::string_view announcement = "listening on ";
  std::string line;
  std::string last_words;
  for (std::byte next{}; read_fully(pipe.get(), {&next, 1}, "the owner's output") == 1;) {
    if (next != std::byte{'\n'}) {
      line += static_cast<char>(next);
    } else if (line.starts_with(announcement)) {
      return line.substr(announcement.size());
    } else {
      last_words = ": " + std::exchange(line, "");
    }
  }
  base::fail(ErrorCode::system_failure, "the owner process did not start", last_words);
}

std::vector<std::string> environment_with(std::map<std::string, std::string> changes) {
  // The parent must be told the address on loopback, and not the one for other hosts.
  changes["YONDER_ADVERTISE"] = "";
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!changes.contains(text.substr(0, text.find('=')))) {
      entries.push_back(text);
    }
  }
  for (const auto& [name, value] : changes) {
    entries.push_back(base::concat(name, "=", value));
  }
  return entries;
}

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::transform(words.begin(), words.end(), pointers.begin(),
                 [](std::string& word) { return word.data(); });
  return pointers;
}

}  // namespace

OwnerProcess::OwnerProcess(const Launch& launch) {
  std::vector<std::string> words{"yonder"};
  words.insert(words.end(), launch.arguments.begin(), launch.arguments.end());
  words.insert(words.end(), {"--listen", "127.0.0.1:0"});
  std::vector<std::string> variables = environment_with(launch.environment);
  const std::vector<char*> arguments = pointers_to(words);
  const std::vector<char*> environment = pointers_to(variables);
  const std::string program = std::filesystem::read_symlink("/proc/self/exe");
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) {
    throw base::system_error("create a pipe");
  }
  output_.reset(ends[0]);
  base::Fd to_parent(ends[1]);

  const pid_t parent = getpid();
  child_ = fork();
  if (child_ < 0) {
    throw base::system_error("start the owner process");
  }
  if (child_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (getppid() == parent && dup2(to_parent.get(), STDOUT_FILENO) >= 0 &&
        dup2(launch.input, STDIN_FILENO) >= 0 &&
        (!launch.quiet || dup2(to_parent.get(), STDERR_FILENO) >= 0)) {
      execve(program.c_str(), arguments.data(), environment.data());
    }
    _exit(1);
  }
  to_parent.reset();
  try {
    address_ = read_address(output_);
  } catch (...) {
    stop();
    throw;
  }
}

void OwnerProcess::stop() const {
  kill(child_, SIGTERM);
  waitpid(child_, nullptr, 0);
}

}  // namespace yonder::cli

#include "owner.hpp"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <utility>

#include "helpers.hpp"

namespace yonder::memory::test {

Owner::Owner(Memory memory) {
  std::array<int, 2> ends{};
  REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) == 0);
  socket_.reset(ends[0]);
  const base::Fd theirs(ends[1]);

  std::string program =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("memory-owner");
  std::string kind = to_string(memory);
  const std::array<char*, 3> arguments{program.data(), kind.data(), nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, theirs.get(), STDIN_FILENO);
  const int result =
      posix_spawn(&pid_, program.c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  REQUIRE(result == 0);
}

Share Owner::ask(const Request& request) {
  REQUIRE(send(socket_.get(), &request, sizeof request, MSG_NOSIGNAL) > 0);
  base::Bytes reply(KiB);
  const ssize_t size = recv(socket_.get(), reply.data(), reply.size(), 0);
  REQUIRE(size > 0);
  reply.resize(size);
  base::Reader reader(reply);
  return {reader.copied_blob(), reader.get<std::uint64_t>()};
}

int Owner::exit() {
  socket_.reset();
  int status = -1;
  waitpid(std::exchange(pid_, 0), &status, 0);
  return status;
}

void Owner::kill() {
  if (pid_ != 0) {
    ::kill(pid_, SIGKILL);
    exit();
  }
}

}  // namespace yonder::memory::test

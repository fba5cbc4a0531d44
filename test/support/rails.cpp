#include "support/rails.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <set>
#include <stdexcept>

namespace yonder::test {
namespace {

std::string failure_of(const char* step) { return std::string(step) + ": " + std::strerror(errno); }

/// Without privileges, a user namespace grants them.
std::string isolate_first() {
  if (unshare(CLONE_NEWNET) == 0) return "";
  const uid_t user = getuid();
  const gid_t group = getgid();
  if (unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) return failure_of("making a network namespace");
  std::ofstream("/proc/self/setgroups") << "deny";
  std::ofstream("/proc/self/gid_map") << "0 " << group << " 1";
  std::ofstream map("/proc/self/uid_map");
  map << "0 " << user << " 1" << std::flush;
  return map ? "" : failure_of("mapping the user");
}

std::string isolate_second(pid_t first) {
  if (unshare(CLONE_NEWNET) == 0) return "";
  const std::string path = "/proc/" + std::to_string(first) + "/ns/user";
  const int users = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (users < 0) return failure_of("opening a user namespace");
  const bool isolated = setns(users, CLONE_NEWUSER) == 0 && unshare(CLONE_NEWNET) == 0;
  std::string why_not = isolated ? "" : failure_of("joining a user namespace");
  close(users);
  return why_not;
}

/// `program` is ip or tc.
bool run_ip(Child& child, const std::string& script, const std::string& program = "ip") {
  return child.run(
      [](ChildState&, const std::string& commands, const std::string& name) {
        FILE* ip = popen(("PATH=$PATH:/usr/sbin:/sbin " + name + " -batch -").c_str(), "we");
        if (ip == nullptr) return false;
        std::fputs(commands.c_str(), ip);
        return pclose(ip) == 0;
      },
      script, program);
}

/// Each rail is a subnet of its own, within the range that is reserved for documentation.
std::string configuration(int end) {
  std::string script = "link set lo up\n";
  int host = end;
  for (const std::string& name : rail_names()) {
    script += "address add 192.0.2." + std::to_string(host) + "/30 dev " + name + "\n";
    script += "link set " + name + " up\n";
    host += 4;
  }
  return script;
}

bool rails_are_running(Child& child) {
  return child.run([](ChildState&) {
    const int probe = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool running = true;
    for (const std::string& name : rail_names()) {
      ifreq request{};
      name.copy(request.ifr_name, IFNAMSIZ - 1);
      running = running && ioctl(probe, SIOCGIFFLAGS, &request) == 0 &&
                (request.ifr_flags & IFF_RUNNING) != 0;
    }
    close(probe);
    return running;
  });
}

/// The kernel reports the carrier a little later, and libfabric ignores an interface until then.
void await_carrier(Child& first, Child& second) {
  while (!rails_are_running(first) || !rails_are_running(second)) usleep(10'000);
}

void set_rails(Child& child, const char* state) {
  std::string script;
  for (const std::string& name : rail_names()) {
    script.append("link set ").append(name).append(" ").append(state).append("\n");
  }
  if (!run_ip(child, script)) throw std::runtime_error("could not switch the veth pairs");
}

/// Makes the child send to a hardware address that nobody has, or look the right one up again.
void misdirect(Child& child, const std::string& host, bool wrong) {
  child.run(
      [](ChildState&, const std::string& neighbour, bool set) {
        sockaddr_in address{};
        address.sin_family = AF_INET;
        inet_pton(AF_INET, neighbour.c_str(), &address.sin_addr);
        arpreq request{};
        std::memcpy(&request.arp_pa, &address, sizeof address);
        request.arp_ha = {ARPHRD_ETHER, {2, 0, 0, 0, 0, 1}};
        request.arp_flags = ATF_PERM | ATF_COM;
        rail_names().front().copy(request.arp_dev, sizeof request.arp_dev - 1);
        const int probe = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
        const int status = ioctl(probe, set ? SIOCSARP : SIOCDARP, &request);
        close(probe);
        if (status != 0) throw std::runtime_error(failure_of("changing a neighbour"));
      },
      host, wrong);
}

void require_success(int status, const char* step) {
  if (status != 0) throw std::runtime_error(failure_of(step));
}

bool enter_namespace_of(pid_t other, const char* kind) {
  const std::string path = "/proc/" + std::to_string(other) + "/ns/" + kind;
  const int space = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  const bool entered = setns(space, 0) == 0;
  close(space);
  return entered;
}

bool has_own_mounts = false;
std::set<std::string> own_folders;

/// Every mount here comes after this, so that none reaches the machine.
void take_own_mounts() {
  if (has_own_mounts) return;
  require_success(unshare(CLONE_NEWNS), "making a mount namespace");
  require_success(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr),
                  "making mounts private");
  has_own_mounts = true;
}

void mount_here(const std::string& source, const std::string& target, const char* type,
                const std::string& options = "") {
  take_own_mounts();
  require_success(
      mount(source.c_str(), target.c_str(), type, type == nullptr ? MS_BIND : 0, options.c_str()),
      ("mounting " + target).c_str());
}

/// Returns only in a new child process. This one waits, and ends as that one does.
void continue_in_fork() {
  const pid_t successor = fork();
  require_success(successor < 0 ? -1 : 0, "forking");
  if (successor == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    return;
  }
  int status = 0;
  waitpid(successor, &status, 0);
  _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

}  // namespace

std::string lay_rails(Child& first, Child& second) {
  std::string why_not = first.run([](ChildState&) { return isolate_first(); });
  if (!why_not.empty()) return why_not;
  why_not = second.run([](ChildState&, pid_t other) { return isolate_second(other); }, first.pid());
  if (!why_not.empty()) return why_not;

  std::string pairs;
  for (const std::string& name : rail_names()) {
    pairs.append("link add ").append(name).append(" type veth peer name ").append(name);
    pairs.append(" netns ").append(std::to_string(second.pid())).append("\n");
  }
  if (!run_ip(first, pairs)) return "`ip` is missing, or cannot make a veth pair";
  if (!run_ip(first, configuration(1)) || !run_ip(second, configuration(2))) {
    throw std::runtime_error("could not configure the veth pairs");
  }
  await_carrier(first, second);
  return "";
}

void cut_rails(Child& child) { set_rails(child, "down"); }

void mend_rails(Child& cut, Child& other) {
  set_rails(cut, "up");
  await_carrier(cut, other);
}

void join_network(Child& child, const Child& host) {
  child.run(
      [](ChildState&, pid_t other) {
        const auto enter = [other](const char* kind) { return enter_namespace_of(other, kind); };
        if (!enter("net") && !(enter("user") && enter("net"))) {
          throw std::runtime_error(failure_of("joining a network namespace"));
        }
      },
      host.pid());
}

void lose_packets(Child& first, Child& second, bool lost) {
  misdirect(first, "192.0.2.2", lost);
  misdirect(second, kFirstRailHost, lost);
}

bool lose_packets_to(Child& child, const std::string& port, bool lost) {
  return run_ip(child, std::string(lost ? "rule add" : "rule delete") + " ipproto tcp dport " +
                           port + " blackhole\n");
}

bool limit_rate(Child& child, unsigned megabits) {
  const std::string where = " dev " + rail_names().front() + " root";
  return run_ip(child,
                megabits == 0 ? "qdisc delete" + where + "\n"
                              : "qdisc add" + where + " tbf rate " + std::to_string(megabits) +
                                    "mbit burst 128k latency 20ms\n",
                "tc");
}

std::uint64_t bytes_received(const Child& child, const std::string& interface) {
  std::ifstream table("/proc/" + std::to_string(child.pid()) + "/net/dev");
  for (std::string line; std::getline(table, line);) {
    const std::size_t start = line.find(interface + ":");
    if (start != std::string::npos) return std::stoull(line.substr(start + interface.size() + 1));
  }
  throw std::runtime_error("there is no interface " + interface);
}

std::string isolate(Child& child) {
  std::string why_not = child.run([](ChildState&) -> std::string {
    try {
      std::string refusal = isolate_first();
      if (refusal.empty()) take_own_mounts();
      return refusal;
    } catch (const std::runtime_error& failure) {
      return failure.what();
    }
  });
  return !why_not.empty() || run_ip(child, "link set lo up\n") ? why_not : "`ip` is missing";
}

void join_container(Child& child, const Child& host) {
  join_network(child, host);
  child.run(
      [](ChildState&, pid_t other) {
        require_success(enter_namespace_of(other, "mnt") ? 0 : -1, "joining a mount namespace");
      },
      host.pid());
}

void configure_network(Child& child, const std::string& script) {
  if (!run_ip(child, script + "\n")) throw std::runtime_error("`ip` could not run: " + script);
}

void mount_empty(Child& child, const std::string& folder, const std::string& options) {
  child.run(
      [](ChildState&, const std::string& target, const std::string& chosen) {
        mount_here("tmpfs", target, "tmpfs", chosen);
        own_folders.insert(target);
      },
      folder, options);
}

void remount(Child& child, const std::string& folder, const std::string& options) {
  child.run(
      [](ChildState&, const std::string& target, const std::string& chosen) {
        // A copy of the machine's own mount would pass the change on to it.
        if (!own_folders.contains(target))
          throw std::logic_error(target + " is not the child's own");
        require_success(mount(nullptr, target.c_str(), nullptr, MS_REMOUNT, chosen.c_str()),
                        "remounting");
      },
      folder, options);
}

void replace_file(Child& child, const std::string& path, const std::string& text) {
  child.run(
      [](ChildState&, const std::string& target, const std::string& contents) {
        std::string source = std::filesystem::temp_directory_path() / "yonder-XXXXXX";
        close(mkstemp(source.data()));
        std::ofstream(source) << contents;
        const std::shared_ptr<void> remover(nullptr, [&](void*) { unlink(source.c_str()); });
        if (std::ranges::any_of(own_folders, [&](const std::string& folder) {
              return target.starts_with(folder + "/");
            })) {
          std::filesystem::create_directories(std::filesystem::path(target).parent_path());
          std::ofstream(target).flush();
        }
        mount_here(source, target, nullptr);
      },
      path, text);
}

pid_t enter_pid_namespace(Child& child, pid_t number) {
  return child.run(
      [](ChildState&, pid_t wanted) {
        require_success(unshare(CLONE_NEWPID), "making a PID namespace");
        for (pid_t reached = 0; reached < wanted; ++reached) continue_in_fork();
        // The mounts may be shared with another child, whose /proc must not change.
        has_own_mounts = false;
        return pid_t{std::stoi(std::filesystem::read_symlink("/proc/self"))};
      },
      number);
}

void mount_own_proc(Child& child) {
  child.run([](ChildState&) { mount_here("proc", "/proc", "proc"); });
}

void show_as_first_process(Child& child, pid_t outside) {
  child.run([](ChildState&,
               pid_t other) { mount_here("/proc/" + std::to_string(other), "/proc/1", nullptr); },
            outside);
}

}  // namespace yonder::test

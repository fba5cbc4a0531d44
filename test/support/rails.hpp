#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "support/child.hpp"

// Namespaces for children, and two veth pairs between two of them. A namespace ends with its child.
namespace yonder::test {

/// The interfaces have these names at both ends.
inline std::vector<std::string> rail_names() { return {"rail0", "rail1"}; }

/// The first child's address on the first rail.
constexpr const char* kFirstRailHost = "192.0.2.1";

/// Neither child may have made a Context yet. Returns why this machine forbids it, or nothing.
std::string lay_rails(Child& first, Child& second);

/// Takes the child's ends down. The other child gets no word of it but silence.
void cut_rails(Child& child);
void mend_rails(Child& cut, Child& other);

/// Moves a child that has made no Context yet into the namespace of `host`.
void join_network(Child& child, const Child& host);

/// While `lost`, each packet on the first rail is sent and never arrives. Unlike cutting the rails,
/// this takes no time, and neither end sees an interface go down.
void lose_packets(Child& first, Child& second, bool lost);
/// While `lost`, nothing that the child sends to this TCP port leaves it. Returns false if this
/// machine cannot do that.
bool lose_packets_to(Child& child, const std::string& port, bool lost);
/// Limits what the child sends on the first rail, or with 0 lifts the limit. Returns false if this
/// machine cannot.
bool limit_rate(Child& child, unsigned megabits);

std::uint64_t bytes_received(const Child& child, const std::string& interface);

// These do what a container runtime does. The child must not have made a Context yet.

/// Gives the child a network with only loopback, and mounts of its own. Returns why this machine
/// forbids it, or nothing.
std::string isolate(Child& child);
/// Moves a child into the network and the mounts of an isolated one.
void join_container(Child& child, const Child& host);

/// Runs lines of `ip` commands in the child's network.
void configure_network(Child& child, const std::string& script);

// The rest give the child mounts of its own if it has none. It must have a network of its own.

void mount_empty(Child& child, const std::string& folder, const std::string& options = "");
/// Changes the options of a mount that mount_empty() made.
void remount(Child& child, const std::string& folder, const std::string& options);
/// Makes the child find `text` in that file. In an empty mount, the file need not exist.
void replace_file(Child& child, const std::string& path, const std::string& text);

/// From now on, the child's jobs run in a new PID namespace, as the process with that number. Child
/// can kill that process, but not stop it. Returns its number outside.
pid_t enter_pid_namespace(Child& child, pid_t number = 1);
/// Makes /proc show only the child's PID namespace.
void mount_own_proc(Child& child);
/// Makes /proc/1 show the process that has this number outside.
void show_as_first_process(Child& child, pid_t outside);

}  // namespace yonder::test

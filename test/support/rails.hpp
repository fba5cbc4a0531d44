#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "support/child.hpp"

// Two veth pairs between two children, each in a network namespace that ends with the child.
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

}  // namespace yonder::test

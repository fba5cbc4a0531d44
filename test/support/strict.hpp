#pragma once

#include <cstdint>
#include <string>

#include "support/child.hpp"

// The strict provider in the place of a real NIC's.
namespace yonder::test {

/// A child in which the strict provider has the name and the profile of verbs, efa or cxi. Unless
/// `settings` says otherwise, it has the software providers too, and no local path.
std::unique_ptr<Child> imitating(const std::string& name, Environment settings = {});

/// Reads one of the counters of docs/strict-provider.md, for one NIC or for all.
std::uint64_t strict_count(Child& child, const std::string& what, const std::string& nic = "");

/// `state` is "up", "silent" or "failing".
void set_link(Child& child, const std::string& nic, const std::string& state);

}  // namespace yonder::test

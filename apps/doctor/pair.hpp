#pragma once

#include <string>
#include <vector>

#include "doctor/visit.hpp"

// The check between two hosts.
namespace yonder::doctor {

struct PairTrial {
  /// The NICs at both ends, which are empty where Yonder picks them.
  std::string nic{};
  std::string peer_nic{};
  /// These three are empty if the connection failed.
  std::string memory{};
  std::string peer_memory{};
  std::string move{};
  Outcome outcome{};
};

struct PairReport {
  std::string address{};
  Host here{};
  Host there{};
  std::vector<PairTrial> trials{};
};

/// Throws if it cannot reach a listening doctor at all. Any other failure is in the report.
PairReport check_pair(const std::string& address, Duration timeout);

}  // namespace yonder::doctor

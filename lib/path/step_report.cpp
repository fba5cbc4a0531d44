#include "path/step_report.hpp"

#include <algorithm>
#include <bit>

namespace yonder::path {

std::string StepReport::explanation() const {
  std::vector<std::string> parts;
  if (connection_reason) {
    parts.push_back(*connection_reason);
  }
  if (initiator_reason) {
    parts.push_back(*initiator_reason);
  }
  // The owner's reason has a prefix. If the rest repeats the initiator's reason, it is left out.
  if (owner_reason && !(initiator_reason && owner_reason->ends_with(*initiator_reason))) {
    parts.push_back(*owner_reason);
  }
  return base::join(parts, "; ");
}

void PathRecord::add(const StepReport& report, std::uint64_t bytes, unsigned lane) {
  initiator_[static_cast<std::size_t>(report.initiator)] += bytes;
  owner_[static_cast<std::size_t>(report.owner)] += bytes;
  lanes_ |= std::uint64_t{1} << lane;
  for (const auto reason :
       {&StepReport::initiator_reason, &StepReport::owner_reason, &StepReport::connection_reason}) {
    if (report.*reason && !(first_reasons_.*reason)) {
      first_reasons_.*reason = report.*reason;
    }
  }
}

Route PathRecord::busiest(const BytesByRoute& bytes) {
  return static_cast<Route>(std::max_element(bytes.begin(), bytes.end()) - bytes.begin());
}

Path PathRecord::path(const std::string& provider) const {
  return {.route = route(),
          .initiator = busiest(initiator_),
          .owner = busiest(owner_),
          .provider = provider,
          .lanes = static_cast<unsigned>(std::popcount(lanes_)),
          .reason = first_reasons_.explanation()};
}

}  // namespace yonder::path

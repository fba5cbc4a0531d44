#include "transfer/job.hpp"

#include <algorithm>
#include <bit>

#include "base/error.hpp"
#include "peer/session.hpp"

namespace yonder::transfer {

std::string StepPath::explanation() const {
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

void PathRecord::add(const StepPath& step_path, std::uint64_t bytes, unsigned lane) {
  initiator_[static_cast<std::size_t>(step_path.initiator)] += bytes;
  owner_[static_cast<std::size_t>(step_path.owner)] += bytes;
  lanes_ |= 1U << lane;
  for (const auto reason :
       {&StepPath::initiator_reason, &StepPath::owner_reason, &StepPath::connection_reason}) {
    if (step_path.*reason && !(first_reasons_.*reason)) {
      first_reasons_.*reason = step_path.*reason;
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

Error Job::timeout_error(Duration allowed) const {
  return base::error(ErrorCode::timed_out, "the transfer with ", session->address(),
                     " did not finish within ", base::in_seconds(allowed));
}

}  // namespace yonder::transfer

#include "transfer/job.hpp"

#include <algorithm>
#include <bit>

#include "base/error.hpp"
#include "peer/session.hpp"

namespace yonder::transfer {

std::string Way::explanation() const {
  std::vector<std::string> parts;
  if (connection_reason) {
    parts.push_back(*connection_reason);
  }
  if (initiator_reason) {
    parts.push_back(*initiator_reason);
  }
  // The owner's words have a prefix. If the rest is the same, once is enough.
  if (owner_reason && !(initiator_reason && owner_reason->ends_with(*initiator_reason))) {
    parts.push_back(*owner_reason);
  }
  return base::join(parts, "; ");
}

void PathRecord::add(const Way& way, std::uint64_t bytes, unsigned lane) {
  initiator_[static_cast<std::size_t>(way.initiator)] += bytes;
  owner_[static_cast<std::size_t>(way.owner)] += bytes;
  lanes_ |= 1U << lane;
  for (const auto reason : {&Way::initiator_reason, &Way::owner_reason, &Way::connection_reason}) {
    if (way.*reason && !(first_reasons_.*reason)) {
      first_reasons_.*reason = way.*reason;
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

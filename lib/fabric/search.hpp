#pragma once

#include <string>
#include <vector>

namespace yonder::fabric {

/// A libfabric that may be on this host.
struct Candidate {
  std::string file;    ///< A name or a path for dlopen.
  const char* reason;  ///< Why it is taken, if it is the first that loads.

  /// Whether this is the build that packaging/libfabric makes, which no other library should see.
  [[nodiscard]] bool is_bundled() const;
};

/// Returns YONDER_LIBFABRIC, which is empty unless the user has chosen.
std::string libfabric_setting();

/// Lists the libraries to try, best first. docs/installing.md gives the order.
std::vector<Candidate> libfabric_candidates();

}  // namespace yonder::fabric

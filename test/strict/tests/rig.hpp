#pragma once

#include <functional>
#include <string>

#include "catch.hpp"
#include "node.hpp"

namespace strict_test {

/// Runs the rest of the test once for each endpoint type.
#define EITHER_TYPE GENERATE(FI_EP_MSG, FI_EP_RDM)

/// Two connected nodes in this process, each with a region. Only the owner's holds a pattern.
struct Rig {
  Rig(const std::string& settings, fi_ep_type type, std::size_t size = 4096,
      Pages::Kind kind = Pages::Kind::host);

  /// A correct operation over the whole of both regions, with a context of its own.
  Rma rma(std::uint64_t action = FI_READ);

  void poll_until(const std::function<bool()>& is_done);
  Finished next_finished(Node& node);
  Event next_event(Node& node);

  /// Posts and waits. Returns the positive error of the call or of its completion.
  int run(const Rma& operation);
  /// Whether the operation succeeds and the provider says nothing.
  bool passes(const Rma& operation);
  /// What the provider says about an operation that must fail.
  std::string complaint_about(const Rma& operation);

  std::deque<fi_context2> contexts;
  Pages own;
  Pages theirs;
  Node client;
  Node owner;
  Owned<fid_mr> own_region;
  Owned<fid_mr> their_region;
  fi_rma_iov target{};
};

/// Checks that `text` is one line that names `rule` and contains `detail`.
void check_breach(const std::string& text, const std::string& rule, const std::string& detail);

}  // namespace strict_test

#pragma once

#include <chrono>
#include <functional>
#include <string>

#include "catch.hpp"
#include "node.hpp"

namespace strict_test {

/// Runs the rest of the test once for each endpoint type.
#define EITHER_TYPE GENERATE(FI_EP_MSG, FI_EP_RDM)

/// The setting that puts a rig's client on the NIC "near", and its owner on "far".
inline constexpr const char* kTwoNics = "NICS=near,far";

/// Two connected nodes in this process, each with a region. Only the owner's holds a pattern.
struct Rig {
  Rig(const std::string& settings, fi_ep_type type, std::size_t size = 4096,
      Pages::Kind kind = Pages::Kind::host);

  /// A correct operation over the whole of both regions, with a context of its own.
  Rma rma(std::uint64_t action = FI_READ);

  void poll_until(const std::function<bool()>& is_done);
  void poll_for(std::chrono::milliseconds time);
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

/// Checks that run_alone() passes.
void check_alone(const std::string& test_case, const std::string& variables);

/// Checks that `text` is one line that names `rule` and contains `detail`.
void check_breach(const std::string& text, const std::string& rule, const std::string& detail);

}  // namespace strict_test

#include "support/run.hpp"

#include <cstdlib>
#include <iostream>

#include "support/partner.hpp"
#include "support/providers.hpp"
#include "support/results.hpp"

namespace yonder::test {
namespace {

constexpr int kSkippedStatus = 77;

bool provider_is_missing() {
  const std::string provider = variable("FI_PROVIDER");
  // The strict provider is built with the suite, so its absence is a failure.
  if (provider.empty() || runs_on_strict()) return false;
  try {
    const Link link;
    return false;
  } catch (const std::exception&) {
    return !libfabric_offers({});
  }
}

}  // namespace

void begin_run() {
  std::cout << std::unitbuf << "YONDER_TEST_SEED=" << first_seed() << '\n';
  if (!provider_is_missing()) return;
  begin_case("the suite");
  skip("libfabric does not offer " + variable("FI_PROVIDER") + " here");
  end_case();
  end_run(0);
  std::exit(kSkippedStatus);
}

int end_run(int catch_status) {
  const bool clean = dismiss_partners();
  remove_abandoned_segments();
  if (!clean) {
    begin_case("the children exit cleanly");
    record_failure("see the log");
    end_case();
    return EXIT_FAILURE;
  }
  // Catch2 may return the number of failures, which could read as a skip.
  return catch_status == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace yonder::test

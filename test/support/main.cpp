// Catch2's runner, which is slow to compile: keep everything else out of this file.
#if __has_include(<catch2/catch_session.hpp>)
#include <catch2/catch_session.hpp>
#include <catch2/catch_test_case_info.hpp>
#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>
using ListenerBase = Catch::EventListenerBase;
#else
#define CATCH_CONFIG_RUNNER
#include <catch2/catch.hpp>
using ListenerBase = Catch::TestEventListenerBase;
#endif

#include "support/run.hpp"

namespace {

class Listener : public ListenerBase {
 public:
  using ListenerBase::ListenerBase;

  void testRunStarting(const Catch::TestRunInfo&) override { yonder::test::begin_run(); }
  void testCaseStarting(const Catch::TestCaseInfo& info) override {
    yonder::test::begin_case(info.name);
  }
  void testCaseEnded(const Catch::TestCaseStats&) override { yonder::test::end_case(); }

#ifdef CATCH_CONFIG_RUNNER
  bool assertionEnded(const Catch::AssertionStats& stats) override {
    record(stats.assertionResult);
    return true;
  }
#else
  void assertionEnded(const Catch::AssertionStats& stats) override {
    record(stats.assertionResult);
  }
#endif

 private:
  static void record(const Catch::AssertionResult& result) {
    if (result.isOk()) return;
    yonder::test::record_failure(result.hasMessage() ? std::string(result.getMessage())
                                                     : result.getExpandedExpression());
  }
};

}  // namespace

CATCH_REGISTER_LISTENER(Listener)

// NOLINTNEXTLINE(bugprone-exception-escape): an exception that ends the process fails the run.
int main(int argc, char** argv) {
  if (yonder::test::is_child(argc, argv)) return yonder::test::serve_parent();
  return yonder::test::end_run(Catch::Session().run(argc, argv));
}

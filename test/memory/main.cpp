#if __has_include(<catch2/catch_session.hpp>)
#include <catch2/catch_session.hpp>
#else
#define CATCH_CONFIG_RUNNER
#include <catch2/catch.hpp>
#endif

#include "helpers.hpp"

// NOLINTNEXTLINE(bugprone-exception-escape): an exception that ends the process fails the run.
int main(int argc, char** argv) {
  constexpr int skipped = 77;
  const int status = Catch::Session().run(argc, argv);
  return status == 0 && yonder::memory::test::whole_run_skipped ? skipped : status;
}

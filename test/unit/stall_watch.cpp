#include "engine/stall_watch.hpp"

#include "support/catch.hpp"

namespace yonder::engine {
namespace {

using namespace std::chrono_literals;
using StallVerdict = StallWatch::Verdict;

TEST_CASE("A rail is dead only if the peer answers and still nothing completes") {
  const base::Time start = base::Clock::now();
  StallWatch watch;
  CHECK(watch.check(start, true, 7) == StallVerdict::wait);
  CHECK(watch.check(start + 500ms, true, 7) == StallVerdict::wait);
  CHECK(watch.check(start + 1s, true, 7) == StallVerdict::ping);
  // A frozen peer gives no answer.
  CHECK(watch.check(start + 9s, true, 7) == StallVerdict::wait);
  watch.on_pong(start + 9s);
  CHECK(watch.check(start + 9500ms, true, 7) == StallVerdict::wait);
  SECTION("nothing completes") { CHECK(watch.check(start + 10s, true, 7) == StallVerdict::dead); }
  SECTION("it was slow") { CHECK(watch.check(start + 10s, true, 8) == StallVerdict::wait); }
  SECTION("it is idle") { CHECK(watch.check(start + 10s, false, 7) == StallVerdict::wait); }
}

}  // namespace
}  // namespace yonder::engine

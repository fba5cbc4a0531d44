#include "base/exposition.hpp"

#include "support/catch.hpp"

namespace yonder::base {
namespace {

TEST_CASE("A label's value cannot leave its quotes or its line") {
  Exposition out;
  out.metric("up", "gauge", "Whether it is.").sample({{"nic", "a\"} 1\nb\\\xff"}, {"n", "é"}}, 2);
  CHECK(out.text() ==
        "# HELP up Whether it is.\n# TYPE up gauge\n"
        R"(up{nic="a\"} 1\\x0ab\\\\xff",n="é"} 2)"
        "\n");
}

}  // namespace
}  // namespace yonder::base

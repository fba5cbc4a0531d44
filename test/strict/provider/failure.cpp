#include "failure.hpp"

#include <cstdio>
#include <cstdlib>

namespace strict {
namespace {

// One write, so that the lines of several threads or processes do not mix.
void print_line(std::string_view text) {
  const std::string line = join("strict provider: ", text, "\n");
  static_cast<void>(std::fputs(line.c_str(), stderr));
  static_cast<void>(std::fflush(stderr));
}

}  // namespace

void report(const Settings& settings, const Breach& breach) {
  print_line("breach of " + breach.rule + ": " + breach.detail);
  if (settings.abort_on_breach) {
    std::abort();
  }
}

void abort_with(std::string_view reason) {
  print_line(reason);
  std::abort();
}

void refuse(int code, std::string_view reason) {
  print_line(reason);
  throw Failure(code);
}

}  // namespace strict

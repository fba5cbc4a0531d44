#include "support/results.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <map>
#include <set>
#include <string_view>

#include "support/run.hpp"
#include "support/settings.hpp"

namespace yonder::test {
namespace {

struct Result {
  std::string outcome = "passed";
  std::string reason;
};

std::string case_name;
std::map<std::string, Result> results;
std::vector<std::string> current_kinds;
std::set<std::string> printed_reasons;

std::string label() {
  for (const char* name : {"YONDER_TEST_LABEL", "FI_PROVIDER"}) {
    if (!variable(name).empty()) return variable(name);
  }
  return "local";
}

std::string one_field(std::string text) {
  std::replace_if(
      text.begin(), text.end(), [](char letter) { return letter == '\t' || letter == '\n'; }, ' ');
  return text;
}

/// Aborts, so that Catch2 names the case and its last assertion.
void give_up_on_case(int /*signal*/) {
  constexpr std::string_view kText = "FAILED: the case hangs\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kText.data(), kText.size());
  std::abort();
}

}  // namespace

void restart_watchdog() {
  std::signal(SIGALRM, give_up_on_case);
  alarm(static_cast<unsigned>(8 * hang_timeout() / std::chrono::seconds(1)));
}

void begin_case(const std::string& name) {
  case_name = name;
  results.clear();
  current_kinds = {kNoMemory};
  restart_watchdog();
}

void attribute_to(const std::vector<std::string>& kinds) {
  restart_watchdog();
  current_kinds = kinds;
  for (const std::string& kind : kinds) results.try_emplace(kind);
}

void record_failure(const std::string& reason) {
  for (const std::string& kind : current_kinds) {
    if (results[kind].outcome != "failed") results[kind] = {"failed", reason};
  }
}

void record_skip(const std::string& kind, const std::string& reason) {
  if (results[kind].outcome != "failed") results[kind] = {"skipped", reason};
  if (printed_reasons.insert(reason).second) std::cout << "SKIPPED: " << reason << '\n';
}

void skip(const std::string& reason) {
  for (const std::string& kind : current_kinds) record_skip(kind, reason);
}

void end_case() {
  alarm(0);
  const std::string path = variable("YONDER_TEST_RESULTS");
  if (path.empty()) return;
  if (results.empty()) results.try_emplace(kNoMemory);
  std::ofstream file(path, std::ios::app);
  for (const auto& [kind, result] : results) {
    file << label() << '\t' << kind << '\t' << result.outcome << '\t' << case_name << '\t'
         << one_field(result.reason) << '\n';
  }
}

}  // namespace yonder::test

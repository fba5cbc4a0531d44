#include <algorithm>

#include "base/error.hpp"
#include "cli/commands.hpp"
#include "cli/json.hpp"
#include "cli/streams.hpp"
#include "cli/table.hpp"
#include "doctor/verdicts.hpp"

namespace yonder::cli {
namespace {

std::string format_verdicts(const std::vector<doctor::Verdict>& verdicts) {
  std::vector<Row> rows;
  for (const doctor::Verdict& verdict : verdicts) {
    rows.push_back({base::printable(verdict.topic + " " + verdict.subject),
                    std::string(to_string(verdict.grade)), base::printable(verdict.finding)});
    if (!verdict.remedy.empty()) {
      rows.push_back({"", "", "remedy: " + base::printable(verdict.remedy)});
    }
  }
  return format_table({{"CHECK"}, {"GRADE"}, {"FINDING"}}, rows);
}

}  // namespace

void examine_machine(bool as_json) {
  doctor::Facts facts = doctor::gather_facts();
  facts.trials = doctor::run_trials(facts);
  const std::vector<doctor::Verdict> verdicts = doctor::judge(facts);
  print(as_json ? to_json(facts, verdicts) : format_verdicts(verdicts));
  if (std::ranges::none_of(facts.trials,
                           [](const auto& trial) { return trial.path.has_value(); })) {
    base::fail(ErrorCode::no_provider, "no read works on this machine");
  }
}

}  // namespace yonder::cli

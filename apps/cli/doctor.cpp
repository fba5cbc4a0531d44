#include <algorithm>

#include "base/error.hpp"
#include "cli/commands.hpp"
#include "cli/json.hpp"
#include "cli/streams.hpp"
#include "cli/table.hpp"
#include "doctor/pair.hpp"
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

std::string format_ends(const std::string& here, const std::string& there, const char* otherwise) {
  return here.empty() ? otherwise : base::printable(here + " - " + there);
}

/// Moves that went alike share a line.
std::string format_trials(const std::vector<doctor::PairTrial>& trials) {
  constexpr std::size_t moves = 2;
  std::vector<Row> rows;
  for (const doctor::PairTrial& trial : trials) {
    const auto& [path, failure] = trial.outcome;
    std::vector<std::string> details;
    if (path) {
      details.push_back(to_string(*path));
    }
    if (!failure.empty()) {
      details.push_back(base::printable(failure));
    }
    Row row{format_ends(trial.nic, trial.peer_nic, "default"),
            format_ends(trial.memory, trial.peer_memory, ""),
            rows.empty() ? "" : rows.back()[moves], failure.empty() ? "ok" : "FAILED",
            base::join(details, ": ")};
    if (!rows.empty() && row == rows.back() && !trial.move.empty()) {
      rows.back()[moves] += ", " + trial.move;
    } else {
      row[moves] = trial.move.empty() ? "connect" : trial.move;
      rows.push_back(std::move(row));
    }
  }
  return format_table({{"NICS"}, {"MEMORY"}, {"MOVES"}, {"RESULT"}, {"PATH"}}, rows);
}

std::string warn_of_one_host(const std::vector<doctor::PairTrial>& trials) {
  const bool any_local = std::ranges::any_of(trials, [](const doctor::PairTrial& trial) {
    return trial.outcome.path && trial.outcome.path->route == Route::local;
  });
  return any_local ? "Both ends are on one host, so the local trials did not test the network\n"
                   : "";
}

std::string format_host(const std::string& title, const doctor::Host& host) {
  return base::printable(title + ": yonder " + host.version) + "\n" +
         format_verdicts(host.verdicts) + "\n";
}

}  // namespace

void examine_pair(const std::string& address, Duration timeout, bool as_json) {
  const doctor::PairReport report = doctor::check_pair(address, timeout);
  const auto failed = std::ranges::count_if(
      report.trials, [](const auto& trial) { return !trial.outcome.failure.empty(); });
  const std::string summary = base::concat(failed, " of ", report.trials.size(), " trials failed");
  print(as_json ? to_json(report)
                : base::concat(format_host("This host", report.here),
                               format_host("The listener at " + address, report.there),
                               "Trials, with this host's end first (sim is a simulated GPU)\n",
                               format_trials(report.trials), warn_of_one_host(report.trials),
                               summary, "\n"));
  if (failed > 0) {
    base::fail(ErrorCode::fabric_failure, summary);
  }
}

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

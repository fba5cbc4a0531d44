#include "bench/bench.hpp"

#include <sched.h>

#include <algorithm>
#include <set>

#include "bench/trials.hpp"
#include "cli/json.hpp"
#include "cli/owner_process.hpp"
#include "cli/quantity.hpp"
#include "cli/streams.hpp"
#include "cli/table.hpp"

namespace yonder::bench {
namespace {

using cli::format_number;

unsigned usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 0;
}

std::vector<cli::Column> columns() {
  constexpr auto left = cli::Column::Align::left;
  constexpr auto right = cli::Column::Align::right;
  return {{"CASE", left, 12},
          {"GB/s", right, 8},
          {"P50 us", right, 8},
          {"P99 us", right, 8},
          {"SPREAD", right},
          {"PATH", left, 6},
          {"SPEED AGAINST (above 1x, Yonder is faster)"}};
}

std::string heading(const Run& run) {
  std::string text = base::concat(to_string(run.operation), ", ", cli::format_memory(run.memory),
                                  " memory, provider ", run.provider, ", ", run.cores, " cores\n");
  for (const std::string& skip : run.skipped) {
    text += "skipped " + skip + "\n";
  }
  return text + "\n" + cli::format_titles(columns());
}

std::string comparison(const Case& which, const Result& result) {
  std::vector<std::string> parts;
  for (const Timing& reference : result.references) {
    switch (which.kind) {
      case CaseKind::transfer:
        parts.push_back(reference.name + " " + format_number(result.timing.speed_over(reference)) +
                        "x");
        break;
      case CaseKind::tensors:
        parts.push_back(reference.name + " takes " + format_number(reference.p50_us) + " us");
        break;
      case CaseKind::under_load:
        parts.push_back(reference.name + " p99 is " + format_number(reference.p99_us) + " us");
        break;
    }
  }
  if (result.shape.count > 1 && result.heap_bytes > 0) {
    parts.push_back("heap " + cli::format_size(result.heap_bytes));
  }
  return base::join(parts, ", ");
}

std::string row(const Case& which, const Result& result) {
  const Timing& timing = result.timing;
  return cli::format_row(columns(),
                         {result.name, timing.bytes == 0 ? "-" : format_number(timing.gb_per_s()),
                          format_number(timing.p50_us), format_number(timing.p99_us),
                          base::concat(static_cast<std::int64_t>(timing.spread * 100), "%"),
                          std::string(to_string(result.path.route)), comparison(which, result)});
}

std::string footing(const std::vector<Result>& results) {
  std::set<std::string> fallbacks;
  std::uint64_t initiator_staging = 0;
  std::uint64_t owner_staging = 0;
  for (const Result& result : results) {
    if (!result.path.reason.empty()) {
      fallbacks.insert(base::concat(to_string(result.path.route), ": ", result.path.reason));
    }
    initiator_staging = std::max(initiator_staging, result.initiator_staging);
    owner_staging = std::max(owner_staging, result.owner_staging);
  }
  std::string text = "\n";
  for (const std::string& fallback : fallbacks) {
    text += base::printable(fallback) + "\n";
  }
  return base::concat(text, "Staging memory: ", cli::format_size(initiator_staging), " here, ",
                      cli::format_size(owner_staging),
                      " at the owner. All checked bytes were right.\n");
}

}  // namespace

void run(const Options& options) {
  const std::vector<Case> cases = select_cases(options);
  std::optional<cli::OwnerProcess> own_owner;
  if (options.address.empty()) {
    own_owner.emplace(cli::OwnerProcess::Launch{{"bench"}});
  }
  Rig rig(own_owner ? own_owner->address() : options.address);
  Trials trials(rig, options, cases);
  const Run run{options.operation, options.memory, rig.peer().provider(), usable_cores(),
                trials.skipped()};

  if (!options.as_json) {
    cli::print(heading(run));
  }
  std::vector<Result> results;
  for (const Case& which : cases) {
    try {
      results.push_back(trials.run(which));
    } catch (const Error& error) {
      base::fail(error.code(), "case ", which.name, ": ", error.what());
    }
    if (!options.as_json) {
      cli::print(row(which, results.back()));
    }
  }
  if (!options.as_json) {
    cli::print(footing(results));
  } else {
    cli::print(options.piece ? cli::to_json(run, results.front()) : cli::to_json(run, results));
  }
}

}  // namespace yonder::bench

#include <cstdlib>

#include "base/random.hpp"
#include "cli/owner_process.hpp"
#include "doctor/facts.hpp"
#include "doctor/visit.hpp"
#include "fabric/providers.hpp"

namespace yonder::doctor {
namespace {

/// Makes every move with a child process, and returns the path of the first.
Path try_with_child(const std::string& provider, Memory memory) {
  const std::string token = base::concat(base::random_id(), base::random_id());
  const bool local = provider == "local";
  cli::OwnerProcess::Launch launch{
      .arguments = {"doctor"},
      .environment = {{"YONDER_TOKEN", token}, {"YONDER_LOCAL", local ? "on" : "off"}},
      .quiet = true};
  if (!local) {
    launch.environment["FI_PROVIDER"] = provider;
  }
  const cli::OwnerProcess owner(launch);

  Visit visit(owner.address(), {.provider = local ? "" : provider,
                                .token = token,
                                .local = local,
                                .timeout = default_trial_timeout});
  std::optional<Path> first;
  for (const Move move : all_moves) {
    const Outcome outcome = visit.try_move(move, memory, yonder::to_string(memory));
    if (!outcome.failure.empty()) {
      base::fail(ErrorCode::fabric_failure, to_string(move), ": ", outcome.failure);
    }
    first = first ? first : outcome.path;
  }
  return first.value();
}

}  // namespace

std::vector<Trial> run_trials(const Facts& facts) {
  // These are meant for other hosts, and would fail the trials of providers that work.
  for (const char* variable : {"YONDER_NICS", "YONDER_DATA_PORTS", "YONDER_REQUIRE_RDMA"}) {
    unsetenv(variable);  // NOLINT(concurrency-mt-unsafe): no context has started a thread yet
  }
  std::vector<std::string> providers{"local"};
  for (const fabric::ProviderFacts& provider : facts.fabric.providers) {
    if (fabric::is_known(provider.name)) {
      providers.push_back(provider.name);
    }
  }
  std::vector<Memory> memories = Memory::available();
  if (Memory::best_gpu() != Memory::sim()) {
    std::erase(memories, Memory::sim());
  }
  std::vector<Trial> trials;
  for (const std::string& provider : providers) {
    for (const Memory memory : memories) {
      Trial& trial = trials.emplace_back(Trial{provider, memory});
      try {
        trial.path = try_with_child(provider, memory);
      } catch (const Error& failure) {
        trial.failure = failure.what();
      }
    }
  }
  return trials;
}

}  // namespace yonder::doctor

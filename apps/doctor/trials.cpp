#include <sodium.h>
#include <sys/mman.h>

#include "base/error.hpp"
#include "base/random.hpp"
#include "cli/owner_process.hpp"
#include "cli/streams.hpp"
#include "doctor/facts.hpp"
#include "fabric/providers.hpp"
#include "yonder/yonder.hpp"

namespace yonder::doctor {
namespace {

constexpr std::size_t trial_bytes = std::size_t{256} << 10;
constexpr Duration timeout = std::chrono::seconds(10);

Path read_from_child(const std::string& provider, Memory memory) {
  const std::string token = base::concat(base::random_id(), base::random_id());
  std::vector<std::byte> sent(trial_bytes);
  randombytes_buf(sent.data(), sent.size());
  const base::Fd input(memfd_create("yonder-doctor", MFD_CLOEXEC));
  cli::write_fully(input.get(), sent, "the trial's bytes");
  lseek(input.get(), 0, SEEK_SET);

  const bool local = provider == "local";
  cli::OwnerProcess::Launch launch{
      .arguments = {"serve", "--memory", to_string(memory), "trial=-"},
      .environment = {{"YONDER_TOKEN", token}, {"YONDER_LOCAL", local ? "on" : "off"}},
      .input = input.get(),
      .quiet = true};
  if (!local) {
    launch.environment["FI_PROVIDER"] = provider;
  }
  const cli::OwnerProcess owner(launch);

  const Context context(
      {.provider = local ? "" : provider, .token = token, .local = local, .timeout = timeout});
  const Buffer buffer = context.allocate(sent.size(), memory);
  const Transfer read = context.connect(owner.address()).open("trial").read(0, buffer);
  read.wait();
  std::vector<std::byte> arrived(sent.size());
  copy(arrived, buffer);
  if (arrived != sent) {
    base::fail(ErrorCode::fabric_failure, "the read finished, but with wrong bytes");
  }
  return read.path();
}

}  // namespace

std::vector<Trial> run_trials(const Facts& facts) {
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
        trial.path = read_from_child(provider, memory);
      } catch (const Error& failure) {
        trial.failure = failure.what();
      }
    }
  }
  return trials;
}

}  // namespace yonder::doctor

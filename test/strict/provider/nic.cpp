#include "nic.hpp"

#include <algorithm>
#include <map>
#include <string_view>

#include "waiting.hpp"

namespace strict {
namespace {

constexpr auto kCounterNames = std::to_array<std::string_view>({"registrations",
                                                                "device_registrations",
                                                                "dmabuf_registrations",
                                                                "open_regions",
                                                                "endpoints",
                                                                "open_endpoints",
                                                                "most_endpoints",
                                                                "reads",
                                                                "writes",
                                                                "read_bytes",
                                                                "write_bytes",
                                                                "one_byte_reads",
                                                                "more_flags",
                                                                "bytes_in_flight",
                                                                "most_bytes_in_flight",
                                                                "cuda_api_forbidden",
                                                                "shared_memory_forbidden",
                                                                "cxi_controls",
                                                                "event_reads_during_close",
                                                                "explained_failures"});
static_assert(kCounterNames.size() == static_cast<std::size_t>(Counter::end));

// In the order of LinkState.
constexpr auto kStateNames = std::to_array<std::string_view>({"up", "silent", "failing"});

struct KnownNics {
  std::mutex mutex;
  std::map<std::string, Nic> by_name;
};

// Never destroyed, as a program may close its domains after static destructors have run.
KnownNics& known_nics() {
  static auto* const all = new KnownNics;
  return *all;
}

Nic& nic_named(const std::string& name, LinkState first_state = LinkState::up) {
  const std::scoped_lock held(known_nics().mutex);
  return known_nics().by_name.try_emplace(name, name, first_state).first->second;
}

// A misspelt name would otherwise give a passing test that checked nothing.
template <class Enum, class Names>
Enum named_or_abort(const Names& names, const char* name, const char* kind) {
  const std::string_view text = name == nullptr ? "" : name;
  const auto* const found = std::ranges::find(names, text);
  if (found == names.end()) {
    abort_with(join("\"", text, "\" is not a ", kind));
  }
  return static_cast<Enum>(found - names.begin());
}

}  // namespace

Nic& Nic::of(const fi_info& info, const Settings& settings) {
  const bool named = info.domain_attr != nullptr && info.domain_attr->name != nullptr;
  const std::string name = named ? info.domain_attr->name : "";
  const bool is_silent = std::ranges::count(settings.silent_nics, name) != 0;
  return nic_named(name, is_silent ? LinkState::silent : LinkState::up);
}

}  // namespace strict

extern "C" {
[[gnu::visibility("default")]] std::uint64_t strict_count(const char* what, const char* nic);
[[gnu::visibility("default")]] void strict_set_link(const char* nic, const char* state);
}

std::uint64_t strict_count(const char* what, const char* nic) {
  const auto counter =
      strict::named_or_abort<strict::Counter>(strict::kCounterNames, what, "counter");
  const std::scoped_lock held(strict::known_nics().mutex);
  std::uint64_t sum = 0;
  for (auto& [name, each] : strict::known_nics().by_name) {
    sum += nic == nullptr || name == nic ? each.count(counter) : 0;
  }
  return sum;
}

void strict_set_link(const char* nic, const char* state) {
  if (nic == nullptr) {
    strict::abort_with("strict_set_link needs the name of a NIC");
  }
  strict::nic_named(nic).set_state(
      strict::named_or_abort<strict::LinkState>(strict::kStateNames, state, "link state"));
  strict::WaitObject::wake_all();
}

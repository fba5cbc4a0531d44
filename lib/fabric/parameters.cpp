#include "fabric/parameters.hpp"

#include <dlfcn.h>
#include <sys/utsname.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>

#include "base/error.hpp"
#include "base/text.hpp"
#include "fabric/own_sockets.hpp"
#include "fabric/redirect.hpp"
#include "fabric/topology.hpp"

namespace yonder::fabric {
namespace {

bool is_set(const char* variable) { return !base::environment(variable).empty(); }

/// libfabric and Yonder spell their switches alike.
bool is_switched_off(const char* variable) {
  const std::string text = base::lower_case(base::environment(variable));
  return text == "0" || text == "off" || text == "false" || text == "no";
}

/// Whether FI_PROVIDER lets a core provider run in any form.
bool may_run(const std::string& provider) {
  const std::string filter = base::lower_case(base::environment("FI_PROVIDER"));
  const bool negated = filter.starts_with('^');
  const std::vector<std::string> names = base::split(filter.substr(negated ? 1 : 0), ',');
  return names.empty() || negated != std::ranges::any_of(names, [&](const std::string& name) {
                            return name == provider ||
                                   (!negated && name.starts_with(provider + ";"));
                          });
}

bool on_any_host(HostNics /*nics*/) { return true; }

// cxi and efa come before verbs, and their other users need the cache.
bool verbs_is_the_choice(HostNics nics) {
  return nics.verbs && !nics.cxi && !nics.efa && may_run("verbs");
}

// efa ignores the parameter where the kernel makes it needless, and cannot combine it with huge
// pages.
bool efa_may_need_fork_safety(HostNics nics) {
  return nics.efa && may_run("efa") && !is_set("RDMAV_HUGEPAGES_SAFE") &&
         (!is_set("FI_EFA_USE_HUGE_PAGE") || is_switched_off("FI_EFA_USE_HUGE_PAGE"));
}

bool cxi_needs_fork_safety(HostNics nics) {
  return nics.cxi && may_run("cxi") && !kernel_copies_pinned_pages();
}

enum class Reach : std::uint8_t {
  own_calls,    ///< libfabric reads it in each call, so its other users see nothing.
  process,      ///< libfabric reads it once, for all its users.
  environment,  ///< Another library reads it, so it is really set, and children inherit it.
};

struct Parameter {
  const char* variable;
  const char* value;
  Reach reach;
  bool (*is_needed)(HostNics);
  const char* purpose;
};

constexpr const char* for_verbs_rights = "verbs' cache gives every key full rights";

constexpr auto parameter_table = std::to_array<Parameter>({
    {"FI_OFI_RXM_USE_SRX", "1", Reach::own_calls, on_any_host,
     "rxm can repost to the receive queue of a connection that it has freed"},
    // The provider reads this when its first fabric opens, so it counts only where Yonder uses it.
    {"FI_SOCKETS_PE_WAITTIME", "0", Reach::process, on_any_host,
     "the sockets provider's threads spin for 10 ms after each message"},
    {"FI_MR_CACHE_MONITOR", "disabled", Reach::process, verbs_is_the_choice, for_verbs_rights},
    {"FI_MR_CUDA_CACHE_MONITOR_ENABLED", "0", Reach::process, verbs_is_the_choice,
     for_verbs_rights},
    {"FI_MR_ROCR_CACHE_MONITOR_ENABLED", "0", Reach::process, verbs_is_the_choice,
     for_verbs_rights},
    {"FI_EFA_FORK_SAFE", "1", Reach::process, efa_may_need_fork_safety,
     "efa aborts the process at a fork on this kernel"},
    {"CXI_FORK_SAFE", "1", Reach::environment, cxi_needs_fork_safety,
     "a fork takes pinned pages away from cxi on this kernel"},
});

enum class Standing : std::uint8_t { unused, offered, taken };

using ParamGet = int(void* provider, const char* name, void* value);

std::atomic<ParamGet*> param_get = nullptr;
std::array<std::atomic<Standing>, parameter_table.size()> standings;
/// FI_PROVIDER as libfabric needs it: without blanks, and null in place of an empty list.
std::atomic<const std::string*> tidy_provider_filter = nullptr;

// NOLINTBEGIN(concurrency-mt-unsafe,*-const-cast): it stands in for getenv
char* read_parameter(const char* name) {
  char* const users_value = getenv(name);
  if (!OwnParameters::are_in_force() && !OwnSockets::is_marked()) {
    return users_value;
  }
  const std::string_view variable = name;
  if (const std::string* filter = tidy_provider_filter;
      filter != nullptr && variable == "FI_PROVIDER" && users_value != nullptr) {
    return filter->empty() ? nullptr : const_cast<char*>(filter->c_str());
  }
  for (std::size_t row = 0; users_value == nullptr && row < parameter_table.size(); ++row) {
    if (standings.at(row) != Standing::unused && variable == parameter_table.at(row).variable) {
      standings.at(row) = Standing::taken;
      return const_cast<char*>(parameter_table.at(row).value);
    }
  }
  return users_value;
}
// NOLINTEND(concurrency-mt-unsafe,*-const-cast)

bool was_taken(std::string_view variable) {
  const auto* row = std::ranges::find(parameter_table, variable, &Parameter::variable);
  return standings.at(static_cast<std::size_t>(row - parameter_table.begin())) == Standing::taken;
}

/// Returns a core parameter as the user set it, in the environment or in libfabric.conf.
template <typename Value>
Value users_choice(const char* name, Value otherwise) {
  if (ParamGet* const get = param_get) {
    get(nullptr, name, static_cast<void*>(&otherwise));
  }
  return otherwise;
}

bool is_mr_cache_on(Memory::Kind kind) {
  if (users_choice<std::size_t>("mr_cache_max_count", 1) == 0 || was_taken("FI_MR_CACHE_MONITOR")) {
    return false;
  }
  if (kind == Memory::Kind::host) {
    return std::string_view(users_choice("mr_cache_monitor", "")) != "disabled";
  }
  return users_choice(kind == Memory::Kind::hip ? "mr_rocr_cache_monitor_enabled"
                                                : "mr_cuda_cache_monitor_enabled",
                      1) != 0;
}

const char* dmabuf_variable(Memory::Kind kind) {
  return kind == Memory::Kind::hip ? "FI_HMEM_ROCR_USE_DMABUF" : "FI_HMEM_CUDA_USE_DMABUF";
}

bool may_set_process_wide_parameters() {
  constexpr const char* variable = "YONDER_PROVIDER_SETTINGS";
  const std::string text = base::lower_case(base::environment(variable));
  const bool on = text.empty() || text == "on" || text == "1" || text == "true" || text == "yes";
  if (!on && !is_switched_off(variable)) {
    base::fail(ErrorCode::invalid_argument, variable, " is ", base::quote(text), "; use on or off");
  }
  return on;
}

}  // namespace

void choose_parameters() {
  const bool may_reach_others = may_set_process_wide_parameters();
  const HostNics nics = find_host_nics();
  for (std::size_t row = 0; row < parameter_table.size(); ++row) {
    const Parameter& parameter = parameter_table.at(row);
    if ((parameter.reach != Reach::own_calls && !may_reach_others) || is_set(parameter.variable) ||
        !parameter.is_needed(nics)) {
      continue;
    }
    standings.at(row) = Standing::offered;
    if (parameter.reach == Reach::environment) {
      setenv(parameter.variable, parameter.value, 1);  // NOLINT(concurrency-mt-unsafe)
      standings.at(row) = Standing::taken;
    }
  }
  if (may_reach_others && tidy_provider_filter == nullptr) {
    auto* filter = new std::string(base::environment("FI_PROVIDER"));
    std::erase_if(*filter, [](char letter) { return letter == ' ' || letter == '\t'; });
    tidy_provider_filter = filter;
  }
}

void hook_parameters(void* handle) noexcept {
  param_get = reinterpret_cast<ParamGet*>(dlsym(handle, "fi_param_get"));
  redirect_imports(handle, [](std::string_view name) {
    return name == "getenv" ? reinterpret_cast<void*>(&read_parameter) : nullptr;
  });
}

std::vector<ParameterFacts> process_wide_parameters() {
  std::vector<ParameterFacts> taken;
  for (const Parameter& parameter : parameter_table) {
    if (parameter.reach != Reach::own_calls && was_taken(parameter.variable)) {
      taken.push_back({parameter.variable, parameter.value, parameter.purpose});
    }
  }
  return taken;
}

std::vector<std::string> parameter_warnings(std::string_view provider) {
  std::vector<std::string> warnings;
  if (provider.starts_with("verbs") && is_mr_cache_on(Memory::Kind::host)) {
    warnings.emplace_back(
        "libfabric's registration cache is on, so the NIC lets a faulty peer write to a read-only "
        "region on verbs; set FI_MR_CACHE_MAX_COUNT=0 to prevent that");
  }
  if (provider == "cxi") {
    for (const Memory::Kind kind : {Memory::Kind::cuda, Memory::Kind::hip}) {
      if (const std::string hazard = cxi_gpu_hazard(kind); !hazard.empty()) {
        warnings.push_back("GPU memory is staged: " + hazard);
      }
    }
  }
  const bool is_fork_safe =
      provider == "cxi" ? is_set("CXI_FORK_SAFE")
                        : is_set("RDMAV_FORK_SAFE") || is_set("IBV_FORK_SAFE") ||
                              (provider == "efa" &&
                               (is_set("FI_EFA_FORK_SAFE") || was_taken("FI_EFA_FORK_SAFE")));
  if ((provider == "cxi" || provider == "efa" || provider.starts_with("verbs")) && !is_fork_safe &&
      !kernel_copies_pinned_pages()) {
    warnings.push_back(base::concat("a fork can harm this process on ", provider,
                                    " before Linux 5.13; set ", provider == "cxi" ? "CXI" : "RDMAV",
                                    "_FORK_SAFE=1"));
  }
  return warnings;
}

bool is_dmabuf_allowed(Memory::Kind kind) { return !is_switched_off(dmabuf_variable(kind)); }

// Without its cache, cxi maps the start of an allocation's dma-buf in place of the given address.
std::string cxi_gpu_hazard(Memory::Kind kind) {
  if (is_mr_cache_on(kind) || !is_dmabuf_allowed(kind)) {
    return "";
  }
  return base::concat("cxi moves the wrong bytes of ", kind == Memory::Kind::hip ? "HIP" : "CUDA",
                      " memory while libfabric's registration cache is off; turn that on, or set ",
                      dmabuf_variable(kind), "=0");
}

bool kernel_copies_pinned_pages() {
  utsname system{};
  uname(&system);
  char* rest = nullptr;
  const unsigned long major = std::strtoul(static_cast<const char*>(system.release), &rest, 10);
  return major > 5 || (major == 5 && std::strtoul(rest + 1, nullptr, 10) >= 13);
}

}  // namespace yonder::fabric

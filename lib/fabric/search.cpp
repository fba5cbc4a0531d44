#include "fabric/search.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <string_view>

#include "base/loader.hpp"
#include "base/text.hpp"
#include "fabric/topology.hpp"

namespace yonder::fabric {
namespace {

constexpr const char* system_name = "libfabric.so.1";
/// The wheel's binaries have their own folder as their run path, so dlopen finds this beside them.
constexpr const char* bundled_name = "libfabric-yonder.so.1";

std::string file_named_by(const std::string& setting) {
  namespace fs = std::filesystem;
  const std::string word = base::lower_case(setting);
  if (word == "system" || word == "bundled") {
    return word == "system" ? system_name : bundled_name;
  }
  std::error_code ignored;
  const fs::path path = setting;
  for (const fs::path& file : {path / bundled_name, path / system_name, path / "lib" / system_name,
                               path / "lib64" / system_name, path}) {
    if (fs::is_regular_file(file, ignored)) {
      return fs::absolute(file, ignored);
    }
  }
  return setting;
}

bool names_other_provider(std::string_view filter) {
  constexpr auto bundled = std::to_array<std::string_view>({"tcp", "sockets", "shm", "verbs"});
  return !filter.starts_with('^') &&
         std::ranges::any_of(
             base::split(base::lower_case(filter), ','), [&](std::string_view name) {
               return std::ranges::count(bundled, name.substr(0, name.find(';'))) == 0;
             });
}

}  // namespace

bool Candidate::is_bundled() const { return file.ends_with(bundled_name); }

std::string libfabric_setting() {
  return std::string(base::trimmed(base::environment("YONDER_LIBFABRIC")));
}

std::vector<Candidate> libfabric_candidates() {
  if (const std::string setting = libfabric_setting(); !setting.empty()) {
    return {{file_named_by(setting), "YONDER_LIBFABRIC names it"}};
  }
  std::vector<Candidate> candidates;
  if (std::string loaded = base::loaded_library("libfabric"); !loaded.empty()) {
    candidates.push_back({std::move(loaded), "the process had loaded it"});
  }
  const HostNics nics = find_host_nics();
  if (nics.efa) {
    // A distribution's libfabric, which has no GPU support, may come before Amazon's in the path.
    for (const char* file : {"/opt/amazon/efa/lib64/libfabric.so.1",
                             "/opt/amazon/efa/lib/libfabric.so.1", system_name}) {
      candidates.push_back({file, "the host has an efa NIC"});
    }
  } else if (nics.cxi) {
    candidates.push_back({system_name, "the host has a cxi NIC"});
  } else if (!base::environment("FI_PROVIDER_PATH").empty()) {
    candidates.push_back({system_name, "the plug-ins in FI_PROVIDER_PATH are built for it"});
  } else if (names_other_provider(base::trimmed(base::environment("FI_PROVIDER")))) {
    candidates.push_back({system_name, "FI_PROVIDER names a provider that only it may have"});
  }
  candidates.push_back({bundled_name, "it is Yonder's bundled one"});
  candidates.push_back({system_name, "it is the system's"});
  return candidates;
}

}  // namespace yonder::fabric

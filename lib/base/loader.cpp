#include "base/loader.hpp"

#include <link.h>

#include "base/fork.hpp"

namespace yonder::base {
namespace {

/// Visits the loaded libraries until `visit` returns true.
template <typename Visit>
void for_each_library(Visit visit) {
  // glibc would leave dl_iterate_phdr's lock held in a forked child.
  const Lock lock(fork_mutex());
  dl_iterate_phdr([](dl_phdr_info* library, std::size_t /*size*/,
                     void* visitor) { return (*static_cast<Visit*>(visitor))(*library) ? 1 : 0; },
                  &visit);
}

}  // namespace

std::uint64_t libraries_loaded() {
  std::uint64_t count = 0;
  for_each_library([&](const dl_phdr_info& first) {
    count = first.dlpi_adds;
    return true;
  });
  return count;
}

std::string loaded_library(std::string_view stem) {
  std::string found;
  for_each_library([&](const dl_phdr_info& library) {
    const std::string_view path = library.dlpi_name;
    const std::string_view name = path.substr(path.rfind('/') + 1);
    const std::string_view rest = name.starts_with(stem) ? name.substr(stem.size()) : "";
    // auditwheel puts a dash and a hash after the stem of a library that it bundles.
    if (rest.starts_with(".so") || (rest.starts_with('-') && rest.find(".so") == 9)) {
      found = path;
    }
    return !found.empty();
  });
  return found;
}

}  // namespace yonder::base

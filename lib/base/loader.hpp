#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace yonder::base {

/// Returns how many shared libraries the process has loaded so far.
std::uint64_t libraries_loaded();

/// Returns the path of the loaded library with that stem, such as "libcuda", or "" if there is
/// none. Its version does not matter, because Python wheels bundle libraries under names of their
/// own.
std::string loaded_library(std::string_view stem);

}  // namespace yonder::base

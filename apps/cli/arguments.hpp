#pragma once

#include <functional>

namespace yonder::cli {

/// The work that the command line asks for. Wrong usage throws ErrorCode::invalid_argument.
std::function<void()> parse_arguments(int argc, const char* const* argv);

}  // namespace yonder::cli

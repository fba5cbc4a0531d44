#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace yonder::test {

/// Runs `body` on `count` threads at once. Catch2's checks are not thread-safe, so each returns a
/// comparison. The result is kSame, or else one thread's other verdict or exception.
std::string on_threads(std::uint64_t count,
                       const std::function<std::string(std::uint64_t index)>& body);

}  // namespace yonder::test

#pragma once

#include <string>
#include <vector>

// The outcome of each case for each kind of memory, as lines in the file YONDER_TEST_RESULTS.
namespace yonder::test {

constexpr const char* kNoMemory = "-";

/// A case is aborted as hanging unless it ends soon after the last call of this.
void restart_watchdog();

/// What the running case does from now on counts for these kinds of memory.
void attribute_to(const std::vector<std::string>& kinds);

/// Records it, and prints each reason once.
void record_skip(const std::string& kind, const std::string& reason);
/// For `return skip("why");`, which works with both generations of Catch2.
void skip(const std::string& reason);

}  // namespace yonder::test

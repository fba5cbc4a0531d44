#pragma once

#include <string>

// What the runner tells the harness.
namespace yonder::test {

bool is_child(int argc, char** argv);
/// A child's whole life. Returns its exit status.
int serve_parent();

/// Exits with the status of a skipped test if libfabric lacks the provider under test.
void begin_run();
/// Ends the idle children, and returns the exit status of the run.
int end_run(int catch_status);

void begin_case(const std::string& name);
void record_failure(const std::string& reason);
void end_case();

}  // namespace yonder::test

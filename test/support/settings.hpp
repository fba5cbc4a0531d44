#pragma once

#include <cstdint>
#include <string>

#include "yonder/options.hpp"

// What the environment asks of this run. docs/testing.md lists the variables.
namespace yonder::test {

constexpr std::uint64_t kKiB = 1024;
constexpr std::uint64_t kMiB = 1024 * kKiB;
constexpr std::uint64_t kGiB = 1024 * kMiB;

/// Empty if it is not set.
std::string variable(const char* name);

/// Whether this is an emulated machine.
bool is_slow();
inline std::uint64_t scaled(std::uint64_t usual, std::uint64_t slow) {
  return is_slow() ? slow : usual;
}
/// Far longer than anything should take: only a fault makes a case wait this long.
Duration hang_timeout();

/// How long a case holds up a call that can block: YONDER_TEST_DELAY_MS, or else 2 s.
Duration injected_delay();

bool local_path_is_on();
/// Whether the provider is the strict one, under any name.
bool runs_on_strict();
/// Whether bytes move only while the owner's process runs, and never straight to a device.
bool runs_on_socket_provider();
/// Returns the memory to write from if the owner is to give up the writer while it is frozen.
/// That is `local`, unless a stand-in for a GPU would make the copy in the writer's process. A GPU
/// finishes what it has begun, but a stand-in freezes too, and its piece would land late.
Memory source_for_frozen_writer(Memory local, Memory remote);

/// For a context that only connects.
ContextOptions connecting();
/// For a context on a free port of the test's address.
ContextOptions listening();

inline ContextOptions with_local(ContextOptions options, bool local) {
  options.local = local;
  return options;
}

/// A new one for each call. YONDER_TEST_SEED sets the first, to repeat a run.
std::uint64_t next_seed();
std::uint64_t first_seed();

}  // namespace yonder::test

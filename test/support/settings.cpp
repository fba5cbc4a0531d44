#include "support/settings.hpp"

#include <atomic>
#include <cstdlib>
#include <random>

namespace yonder::test {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool is_slow() { return variable("YONDER_TEST_SLOW") == "1"; }

Duration hang_timeout() { return std::chrono::seconds(scaled(30, 120)); }

Duration injected_delay() {
  const std::string given = variable("YONDER_TEST_DELAY_MS");
  return std::chrono::milliseconds(given.empty() ? 2000 : std::stoi(given));
}

bool local_path_is_on() {
  const std::string choice = variable("YONDER_LOCAL");
  return choice.empty() ? variable("FI_PROVIDER").empty() : choice == "on";
}

bool runs_on_strict() {
  return variable("FI_PROVIDER") == "strict" || !variable("FI_STRICT_NAME").empty();
}

bool runs_on_socket_provider() {
  const std::string provider = variable("FI_PROVIDER");
  return !local_path_is_on() &&
         (provider == "tcp" || provider == "tcp;ofi_rxm" || provider == "sockets");
}

Memory source_for_frozen_writer(Memory local, Memory remote) {
  const bool is_stand_in = local.kind == Memory::Kind::sim ||
                           (local.kind == Memory::Kind::hip &&
                            variable("LD_LIBRARY_PATH").find("hip_standin") != std::string::npos);
  return is_stand_in && local.kind == remote.kind && local_path_is_on() ? Memory::host() : local;
}

ContextOptions connecting() {
  ContextOptions options;
  options.timeout = hang_timeout();
  // A busy machine must not pass for a silent peer.
  options.peer_timeout = hang_timeout();
  options.close_timeout = hang_timeout();
  return options;
}

ContextOptions listening() {
  std::string host = variable("YONDER_TEST_HOST");
  if (host.empty()) host = "127.0.0.1";
  if (host.find(':') != std::string::npos && host.front() != '[') host = "[" + host + "]";
  ContextOptions options = connecting();
  options.listen = host + ":0";
  options.insecure = !host.starts_with("127.") && host != "[::1]";
  return options;
}

std::uint64_t first_seed() {
  static const std::uint64_t seed = [] {
    const std::string given = variable("YONDER_TEST_SEED");
    return given.empty() ? std::random_device()() : std::stoull(given);
  }();
  return seed;
}

std::uint64_t next_seed() {
  static std::atomic<std::uint64_t> next = first_seed();
  return next++;
}

}  // namespace yonder::test

#include "support/suite.hpp"

#include <algorithm>
#include <map>
#include <sstream>
#include <stdexcept>

namespace yonder::test {
namespace {

using Kind = Memory::Kind;

/// A second device shows mistakes in the index; more would only multiply the pairings.
constexpr int kMostDevices = 2;

std::string name_of(Kind kind) {
  const std::string text = to_string(Memory{kind, 0});
  return text.substr(0, text.find(':'));
}

std::vector<std::string> named_kinds() {
  std::vector<std::string> names;
  std::istringstream list(variable("YONDER_TEST_MEMORY"));
  for (std::string name; std::getline(list, name, ',');) names.push_back(name);
  return names;
}

bool is_wanted(Kind kind) {
  const std::vector<std::string> names = named_kinds();
  return names.empty() || std::find(names.begin(), names.end(), name_of(kind)) != names.end();
}

std::vector<Memory> find_memories() {
  std::vector<Memory> found = Memory::available();
  std::erase_if(found, [](Memory memory) {
    return !is_wanted(memory.kind) || memory.device >= kMostDevices;
  });
  for (const std::string& name : named_kinds()) {
    if (std::none_of(found.begin(), found.end(),
                     [&](Memory memory) { return name_of(memory.kind) == name; })) {
      throw std::runtime_error("YONDER_TEST_MEMORY names " + name + ", which is not present");
    }
  }
  return found;
}

bool is_under_test(Kind kind) {
  return std::any_of(memories().begin(), memories().end(),
                     [kind](Memory memory) { return memory.kind == kind; });
}

const std::string& why_not_under_test(Kind kind) {
  static std::map<Kind, std::string> reasons;
  std::string& reason = reasons[kind];
  if (reason.empty()) {
    reason = is_wanted(kind) ? OUTCOME(Context().allocate(1, {kind, 0})).message
                             : "YONDER_TEST_MEMORY leaves out " + name_of(kind);
  }
  return reason;
}

void skip_missing_gpus() {
  for (const Kind kind : {Kind::cuda, Kind::hip}) {
    if (is_wanted(kind) && !is_under_test(kind)) {
      record_skip(name_of(kind), why_not_under_test(kind));
    }
  }
}

void run_section(Memory memory, const std::function<void(Memory)>& body) {
  DYNAMIC_SECTION(to_string(memory)) {
    attribute_to({name_of(memory.kind)});
    body(memory);
  }
}

}  // namespace

const std::vector<Memory>& memories() {
  static const std::vector<Memory> found = find_memories();
  return found;
}

void each_memory(const std::function<void(Memory)>& body) {
  skip_missing_gpus();
  for (const Memory memory : memories()) run_section(memory, body);
}

void each_device(const std::function<void(Memory)>& body) {
  skip_missing_gpus();
  if (memories() == std::vector{Memory::host()}) return skip("no device memory is under test");
  for (const Memory memory : memories()) {
    if (memory != Memory::host()) run_section(memory, body);
  }
}

void each_memory_of(Kind kind, const std::function<void(Memory)>& body) {
  if (!is_under_test(kind)) return record_skip(name_of(kind), why_not_under_test(kind));
  for (const Memory memory : memories()) {
    if (memory.kind == kind) run_section(memory, body);
  }
}

void each_gpu(const std::function<void(Memory)>& body) {
  each_memory_of(Kind::cuda, body);
  each_memory_of(Kind::hip, body);
}

void each_pairing(const std::function<void(Memory remote, Memory local)>& body) {
  skip_missing_gpus();
  for (const Memory remote : memories()) {
    for (const Memory local : memories()) {
      DYNAMIC_SECTION("remote " << to_string(remote) << ", local " << to_string(local)) {
        // A pairing with a device counts for the device alone.
        std::vector kinds{name_of(remote.kind), name_of(local.kind)};
        if (remote.kind != local.kind) std::erase(kinds, name_of(Kind::host));
        attribute_to(kinds);
        body(remote, local);
      }
    }
  }
}

}  // namespace yonder::test

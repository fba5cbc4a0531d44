#pragma once

// What every file of the suite includes.

#include <functional>
#include <string>
#include <vector>

#include "support/catch.hpp"
#include "support/outcome.hpp"
#include "support/partner.hpp"
#include "support/results.hpp"

namespace yonder::test {

/// The kinds of memory under test.
const std::vector<Memory>& memories();

/// Each of these runs `body` as a section for each choice, and records it by kind of memory.
void each_memory(const std::function<void(Memory)>& body);
void each_device(const std::function<void(Memory)>& body);
void each_pairing(const std::function<void(Memory remote, Memory local)>& body);
/// CUDA and HIP, where applications have streams.
void each_gpu(const std::function<void(Memory)>& body);
/// Only for that kind, and skipped if there is none.
void each_memory_of(Memory::Kind kind, const std::function<void(Memory)>& body);

}  // namespace yonder::test

template <>
struct Catch::StringMaker<yonder::ErrorCode> {
  static std::string convert(yonder::ErrorCode code) { return std::string(to_string(code)); }
};

template <>
struct Catch::StringMaker<yonder::Route> {
  static std::string convert(yonder::Route route) { return std::string(to_string(route)); }
};

template <>
struct Catch::StringMaker<yonder::Memory> {
  static std::string convert(yonder::Memory memory) { return to_string(memory); }
};

template <>
struct Catch::StringMaker<yonder::Path> {
  static std::string convert(const yonder::Path& path) { return to_string(path); }
};

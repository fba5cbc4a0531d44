#include "memory/process.hpp"

#include <random>

namespace yonder::memory {
namespace {

struct Token {
  std::uint64_t value = [] {
    std::random_device source;
    return std::uniform_int_distribution<std::uint64_t>()(source);
  }();
};

PerProcess<Token> token;

}  // namespace

std::uint64_t process_token() { return token.get().value; }

}  // namespace yonder::memory

#include "memory/process.hpp"

#include <random>

#include "base/process.hpp"

namespace yonder::memory {
namespace {

struct Nonce {
  std::uint64_t value = [] {
    std::random_device source;
    return std::uniform_int_distribution<std::uint64_t>()(source);
  }();
};

base::PerProcess<Nonce> nonce;

}  // namespace

std::uint64_t process_nonce() { return nonce.get().value; }

}  // namespace yonder::memory

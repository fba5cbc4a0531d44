#include "base/random.hpp"

#include <pthread.h>
#include <sodium.h>

#include "base/error.hpp"

namespace yonder::base {
namespace {

thread_local std::size_t ids_left = 0;

void fill(void* data, std::size_t size) {
  static const bool ready = [] {
    // A forked child must not repeat the ids that its parent has yet to use.
    pthread_atfork(nullptr, nullptr, [] { ids_left = 0; });
    return sodium_init() >= 0;
  }();
  if (!ready) {
    fail(ErrorCode::system_failure, "cannot initialise libsodium");
  }
  randombytes_buf(data, size);
}

}  // namespace

Secret random_secret() {
  Secret secret;
  fill(secret.data(), secret.size());
  return secret;
}

std::uint64_t random_id() {
  thread_local std::array<std::uint64_t, 64> ids;
  while (true) {
    if (ids_left == 0) {
      fill(ids.data(), sizeof ids);
      ids_left = ids.size();
    }
    if (const std::uint64_t id = ids[--ids_left]; id != 0) {
      return id;
    }
  }
}

}  // namespace yonder::base

#pragma once

#include <cstdint>

namespace yonder::memory {

/// Counts bytes against the machine's memory while it lives. The kernel grants shared memory of
/// any size and kills the process when too much is touched, so the refusal has to come from here.
class Claim {
 public:
  /// Throws ErrorCode::out_of_resources if the bytes could not all be used.
  explicit Claim(std::uint64_t size);
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim();

 private:
  std::uint64_t size_;
};

}  // namespace yonder::memory

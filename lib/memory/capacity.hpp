#pragma once

#include <cstdint>

namespace yonder::memory {

/// Counts bytes against the machine's memory while it lives. The kernel grants shared memory of
/// any size and kills the process when too much is touched, so the refusal has to come from here.
class MemoryReservation {
 public:
  /// Throws ErrorCode::out_of_resources if the bytes could not all be used.
  explicit MemoryReservation(std::uint64_t size);
  MemoryReservation(const MemoryReservation&) = delete;
  MemoryReservation& operator=(const MemoryReservation&) = delete;
  ~MemoryReservation();

 private:
  std::uint64_t size_;
};

}  // namespace yonder::memory

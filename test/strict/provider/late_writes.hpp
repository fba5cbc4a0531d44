#pragma once

#include <chrono>
#include <cstddef>
#include <deque>
#include <span>
#include <vector>

#include "memory.hpp"
#include "waiting.hpp"

namespace strict {

/// Inbound writes that have completed at the initiator but are not yet visible, as in a real NIC
/// when FI_DELIVERY_COMPLETE was not asked for. They land in the order of their arrival.
class LateWrites : Pinned {
 public:
  explicit LateWrites(std::size_t delay_ms);

  /// `source` names the connection.
  void hold(const void* source, const Buffer& target, std::size_t offset,
            std::span<const std::byte> bytes);

  void land_from(const void* source);
  /// Lands only the writes to device memory, or only those to host memory.
  void land_from(const void* source, bool on_device);
  void land_in(const Memory& memory);
  void land_due();

  /// Readable when land_due() has work.
  [[nodiscard]] int timer() const { return timer_.get(); }

 private:
  using Clock = std::chrono::steady_clock;

  struct Write {
    const void* source;
    Buffer target;
    std::size_t offset;
    std::vector<std::byte> bytes;
    Clock::time_point due;
  };

  template <class Predicate>
  void land_through_last(const Predicate& matches);
  void land_first();
  void set_timer();

  std::chrono::milliseconds delay_;
  FileDescriptor timer_;
  std::deque<Write> writes_;
  std::size_t held_bytes_ = 0;
};

}  // namespace strict

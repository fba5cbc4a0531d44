// What a process knows of each NIC, across its domains: the state of the link, and the counters.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>

#include "object.hpp"

namespace strict {

enum class LinkState { up, silent, failing };

/// In the order of their names in nic.cpp.
enum class Counter : std::size_t {
  registrations,
  device_registrations,
  dmabuf_registrations,
  open_regions,
  endpoints,
  open_endpoints,
  most_endpoints,
  reads,
  writes,
  read_bytes,
  write_bytes,
  one_byte_reads,
  more_flags,
  bytes_in_flight,
  most_bytes_in_flight,
  cuda_api_forbidden,
  shared_memory_forbidden,
  cxi_controls,
  event_reads_during_close,
  explained_failures,
  end,
};

/// Lives as long as the process. Any thread may use it without a lock.
class Nic : Pinned {
 public:
  Nic(std::string name, LinkState state) : name_(std::move(name)), state_(state) {}

  /// The NIC under the domain that `info` names. `settings` count only at its first use.
  static Nic& of(const fi_info& info, const Settings& settings);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] LinkState state() const { return state_; }
  void set_state(LinkState state) { state_ = state; }

  [[nodiscard]] std::uint64_t count(Counter counter) { return at(counter); }
  /// Returns the new value.
  std::uint64_t add(Counter counter, std::uint64_t amount = 1) { return at(counter) += amount; }
  void subtract(Counter counter, std::uint64_t amount = 1) { at(counter) -= amount; }

  void raise_to(Counter peak, std::uint64_t value) {
    for (std::uint64_t seen = at(peak); seen < value;) {
      at(peak).compare_exchange_weak(seen, value);
    }
  }

 private:
  std::atomic<std::uint64_t>& at(Counter counter) {
    return counters_[static_cast<std::size_t>(counter)];
  }

  std::string name_;
  std::atomic<LinkState> state_;
  std::array<std::atomic<std::uint64_t>, static_cast<std::size_t>(Counter::end)> counters_{};
};

}  // namespace strict

#pragma once

#include <rdma/fi_rma.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "frame.hpp"
#include "memory.hpp"

namespace strict {

class Endpoint;

/// An entry of a completion queue, from the posting of its operation until the program reads it.
struct Completion {
  Endpoint* endpoint = nullptr;
  void* context = nullptr;
  std::uint64_t flags = 0;
  std::size_t size = 0;
  std::size_t overflow = 0;
  std::uint64_t data = 0;
  /// The bytes of a read or write, which count as in flight until the entry is read.
  std::size_t in_flight = 0;
  /// A cause: see causes.hpp.
  int error = 0;
  /// Without it, only a failure is reported.
  bool wanted = true;
  bool claims_context = false;
};

inline bool is_transmit(const Completion& completion) {
  return (completion.flags & (FI_READ | FI_WRITE | FI_SEND)) != 0;
}

/// A read, write or send that passed the initiator's checks.
struct Operation {
  FrameHeader request;
  Buffer buffer;
  Completion completion;
};

}  // namespace strict

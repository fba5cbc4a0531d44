#pragma once

#include <cstdint>

#include "fabric/providers.hpp"

namespace yonder::fabric {

/// How a provider differs from what libfabric's manual would let one expect.
struct Quirks {
  enum class Wait : std::uint8_t { by_descriptor, by_poll_list, never };

  Wait wait = Wait::by_descriptor;
  /// Its endpoints open and close safely while another thread polls their queue. Otherwise polling
  /// pauses for those calls.
  bool sets_up_beside_polling = false;
  /// Closing an endpoint removes its events, and a read of the event queue meanwhile can crash.
  bool closing_pauses_events = false;
  /// It makes its data connection inside the call that posts the first operation.
  bool blocks_in_first_operation = false;
  /// See hang_up.hpp.
  bool needs_hang_up = false;
};

Quirks quirks_of(const Offer& provider);

}  // namespace yonder::fabric

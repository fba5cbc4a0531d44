#pragma once

#include <cstdint>

#include "path/work.hpp"

namespace yonder::path {

/// The owner's half of one of a peer's steps. Nothing in its message is trusted.
class Request final : public Work {
 public:
  Request(Link& own_link, std::uint32_t own_id) : Work(own_link, Side::owner), id(own_id) {}

  /// Tells the initiator that its request has been carried out.
  void send_done() { link.channel.send(wire::Done{id, std::exchange(fallback_reason, nullptr)}); }

  /// Lets the initiator use the slot. The message that says so must follow.
  void begin_lease() {
    leased = true;
    leased_at = link.now();
  }

  /// Gives back all that it holds, the lease too.
  void finish() noexcept {
    let_go();
    fallback_reason.reset();
    leased = false;
    renewals = 0;
    copied_bytes = 0;
  }

  const std::uint32_t id;
  wire::Type type{};
  /// The message. A stage that has to wait decodes it again.
  base::ByteView body;
  /// The initiator may use the slot until it commits or releases it.
  bool leased = false;
  base::Time leased_at{};
  unsigned renewals = 0;
  std::uint64_t copied_bytes = 0;  ///< What it has copied for the present message.
  base::Reason fallback_reason;
};

}  // namespace yonder::path

#pragma once

#include <functional>

#include "base/bytes.hpp"
#include "yonder/yonder.hpp"

namespace yonder::bench {

/// Messages between two ends that take turns. They travel as Yonder writes, so the bench needs no
/// port or authentication of its own.
class Mailbox {
 public:
  explicit Mailbox(const Context& context);

  /// Throws ErrorCode::not_found if the peer has no mailbox.
  void open(const Peer& peer);
  void send(base::ByteView message);
  /// Calls `idle` until a message is there. Throws if the peer leaves.
  base::Bytes receive(const Peer& peer, const std::function<void()>& idle);

 private:
  Buffer inbox_;
  Region exposed_;
  RemoteRegion outbox_;
  std::uint8_t sent_ = 0;
  std::uint8_t received_ = 0;
};

}  // namespace yonder::bench

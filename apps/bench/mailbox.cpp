#include "bench/mailbox.hpp"

#include <algorithm>
#include <atomic>

#include "bench/protocol.hpp"
#include "cli/interrupt.hpp"

namespace yonder::bench {
namespace {

// An inbox starts with one byte that counts its messages. The latest one follows.
constexpr std::uint64_t inbox_size = 4096;
constexpr std::uint64_t message_offset = 8;

}  // namespace

Mailbox::Mailbox(const Context& context) : inbox_(context.allocate(inbox_size)) {
  std::fill_n(inbox_.data(), inbox_size, std::byte{0});
  exposed_ = context.expose(inbox_name, inbox_, Access::write);
}

void Mailbox::open(const Peer& peer) { outbox_ = peer.open(inbox_name); }

void Mailbox::send(base::ByteView message) {
  base::Bytes framed;
  base::Writer(framed).blob(message);
  outbox_.write(message_offset, framed).wait();
  ++sent_;
  outbox_.write(0, ConstSpan(&sent_, sizeof(sent_))).wait();
}

base::Bytes Mailbox::receive(const Peer& peer, const std::function<void()>& idle) {
  const std::atomic_ref<std::byte> count(*inbox_.data());
  while (count.load(std::memory_order_acquire) == std::byte{received_}) {
    cli::throw_if_interrupted();
    if (!peer.connected()) {
      base::fail(ErrorCode::disconnected, "the bench at ", peer.address(), " went away");
    }
    idle();
  }
  ++received_;
  return base::Reader({inbox_.data() + message_offset, inbox_size - message_offset}).copied_blob();
}

}  // namespace yonder::bench

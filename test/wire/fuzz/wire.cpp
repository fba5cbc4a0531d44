#include <array>
#include <future>

#include "base/socket.hpp"
#include "fuzz/script.hpp"
#include "fuzz/verdict.hpp"
#include "mock/stage.hpp"

// Each input is one connection with a real Context. No input can name an address or a process: the
// local path is off, connected endpoints ignore the address in `ready`, an input cannot prove the
// token, and the invitation in a welcome is the mock's own.
namespace yonder::mock {
namespace {

struct Rig : Stage {
  const base::Fd listener = base::listen_on(base::Address::resolve("127.0.0.1:0").front());
  const Guarded host_buffer{context, Memory::host()};
  const Guarded device_buffer{context, Memory::sim()};
};

/// Runs a blocking call, which may fail.
template <typename Call>
std::future<void> in_background(Call call) {
  return std::async(std::launch::async, [call] {
    try {
      (void)call();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): refusing is the usual outcome
    }
  });
}

void await(const std::future<void>& call) {
  insist(call.wait_for(patience) == std::future_status::ready, "a call ends with its connection");
}

void play(Rig& rig, Mock& mock, ByteView script) {
  for (Frame& frame : read_script(script)) {
    // Keys are random, so a lease that stops after its step is given the real one.
    if (frame.type == Message::lease && frame.body.size() == sizeof(std::uint32_t)) {
      frame = lease(base::Reader(frame.body).get<std::uint32_t>(), rig.fabric.registered->key());
    }
    if (!mock.line.send(frame) || !mock.catch_up()) {
      break;
    }
  }
  mock.line.hang_up();
}

void answer(Rig& rig, Mock& mock, ByteView script) {
  const Peer peer = rig.accept();
  const std::vector<RemoteRegion> remotes = rig.open_mock(peer, mock);
  const auto listing = in_background([&] { return peer.list(); });
  mock.line.expect(Message::list);
  const auto opening = in_background([&] { return peer.open("third"); });
  mock.line.expect(Message::open);

  const Span host = rig.host_buffer.span();
  const Span gpu = rig.device_buffer.span();
  Batch scattered;
  scattered.add(remotes[1], gpu, Strided{{0, 0, 8}, 4, 64, 32});
  // Steps 0 to 3, at both ends of the buffers.
  const std::array transfers{remotes[0].read(0, host.subspan(0, 64)),
                             remotes[0].write(0, host.subspan(64, 64)), peer.read(scattered),
                             remotes[1].read(0, host.subspan(host.size() - 64, 64)),
                             peer.notify("note")};
  play(rig, mock, script);
  await(listing);
  await(opening);
  for (const Transfer& transfer : transfers) {
    insist(transfer.wait_for(patience) != Status::pending, "a transfer ends with its connection");
  }
  insist(rig.host_buffer.guards_whole() && rig.device_buffer.guards_whole(),
         "a transfer stays inside its buffer");
}

void be_dialer(Rig& rig, Entry entry, ByteView input) {
  Mock mock(rig.fabric, rig.dial());
  if (entry == Entry::stranger) {
    mock.line.send(input);
    mock.line.hang_up();
  } else if (entry == Entry::offer) {
    mock.say_hello();
    mock.send_offer(input);
    mock.line.hang_up();
  } else if (entry == Entry::ready) {
    mock.say_hello();
    mock.send_offer(offer_terms(rig.fabric.offer()));
    mock.take_welcome();
    mock.dial_fabric();
    play(rig, mock, input);
  } else if (entry == Entry::requests) {
    mock.join(wire::permits | wire::resets);
    Stage::open_regions(mock);
    play(rig, mock, input);
    while (rig.context.receive({})) {
    }
    insist(rig.intact(), "a peer changes only the regions that it may write");
  } else {
    mock.join(wire::permits | wire::resets);
    answer(rig, mock, input);
  }
}

void be_listener(Rig& rig, Entry entry, ByteView input) {
  const auto connecting = in_background(
      [&] { return rig.context.connect(base::Address::local_end(rig.listener.get()).text()); });
  Mock mock(rig.fabric, Line::from(rig.listener));
  if (entry == Entry::listener) {
    mock.line.send(input);
  } else {
    mock.answer_hello();
    mock.send_welcome(input);
    mock.line.receive();  // `ready` once it has dialed, or else its refusal
  }
  mock.line.hang_up();
  await(connecting);
}

void run(ByteView input) {
  // Never destroyed, because libFuzzer leaves through exit().
  static Rig* const rig = new Rig;
  const auto entry = static_cast<Entry>(static_cast<unsigned>(input.front()) % entries);
  (entry < Entry::listener ? be_dialer : be_listener)(*rig, entry, input.subspan(1));
}

}  // namespace
}  // namespace yonder::mock

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size > 0) {
    yonder::mock::run(std::as_bytes(std::span(data, size)));
  }
  return 0;
}

#include "mock/mock.hpp"

#include <stdexcept>
#include <utility>

namespace yonder::mock {
namespace {

fabric::Provider tcp_on_loopback() {
  const base::Address loopback = base::Address::resolve("127.0.0.1:0").front();
  for (const fabric::NicGroup& group : fabric::Providers("tcp").find({loopback})) {
    if (group.offer().name == "tcp" && group.offer().connected) {
      return group.on_rail(0);
    }
  }
  throw std::runtime_error("the mock needs libfabric's tcp provider; check FI_PROVIDER");
}

/// It is the last field of a greeting.
base::Secret challenge_in(ByteView greeting) {
  return base::Reader(greeting.last(sizeof(base::Secret))).get<base::Secret>();
}

}  // namespace

Fabric::Fabric()
    : rail(tcp_on_loopback(), 0),
      memory(std::size_t{64} << 10),
      registered(rail.registrar()->add({memory.data(), memory.size()},
                                       fabric::MrAccess::remote(Access::read_write))) {}

Descriptor Fabric::describe(bool with_key) const {
  Descriptor region{
      .name = "mock", .size = memory.size(), .access = Access::read_write, .owner = 1, .id = 1};
  if (with_key) {
    region.keys.push_back(registered->key());
  }
  return region;
}

Mock::Mock(Fabric& fabric, Line connection)
    : line(std::move(connection)), fabric_(fabric), endpoint_(fabric.rail, *this, {}) {
  line.meanwhile = [this] { poll_fabric(); };
}

void Mock::poll_fabric() {
  is_polling_ = true;
  fabric_.rail.poll();
  is_polling_ = false;
  for (const auto& work : std::exchange(after_poll_, {})) {
    work();
  }
}

// Setting an endpoint up waits for the rail's poll to end, so it cannot run inside that poll.
void Mock::run_blocking(const void* /*strand*/, std::function<void()> work,
                        std::function<void(const Error*)> then) {
  auto both = [work = std::move(work), then = std::move(then)] {
    work();
    then(nullptr);
  };
  is_polling_ ? after_poll_.push_back(std::move(both)) : both();
}

void Mock::send_proven(Message type, control::Role role, ByteView body, const std::string& secret) {
  Frame frame{type};
  frame.writer().put(challenges_.prove(secret, role, body)).raw(body);
  line.send(frame);
}

void Mock::say_hello() {
  line.send(greeting(Message::hello, {.challenge = challenges_.dialer}));
  challenges_.acceptor = challenge_in(line.expect(Message::challenge));
}

void Mock::send_offer(ByteView parameters, const std::string& secret) {
  send_proven(Message::offer, control::Role::dialer, parameters, secret);
}

void Mock::take_welcome() {
  const Bytes body = line.expect(Message::welcome);
  base::Reader in(body);
  in.get<control::Challenges::Proof>();
  in.text();
  invitation_ = in.copied_blob();
}

void Mock::dial_fabric() {
  endpoint_.dial(invitation_, nullptr);
  line.expect(Message::ready);
  const base::Time deadline = base::after(patience);
  while (contact_.empty()) {
    if (base::Clock::now() > deadline) {
      throw std::runtime_error("the mock's endpoint did not connect");
    }
    poll_fabric();
  }
}

void Mock::join(std::uint64_t features) {
  say_hello();
  send_offer(offer_terms(fabric_.offer(), 0, {}, features));
  take_welcome();
  dial_fabric();
  line.send(own_ready());
  if (!catch_up()) {
    throw std::runtime_error("the context turned the mock away");
  }
}

void Mock::answer_hello() {
  challenges_.dialer = challenge_in(line.expect(Message::hello));
  line.send(greeting(Message::challenge, {.challenge = challenges_.acceptor}));
  line.expect(Message::offer);
}

void Mock::send_welcome(ByteView parameters, const std::string& secret) {
  fabric_.rail.listen();
  endpoint_.invite();
  Bytes body;
  base::Writer(body).text(fabric_.offer().name).blob(invitation_).raw(parameters);
  send_proven(Message::welcome, control::Role::acceptor, body, secret);
}

bool Mock::catch_up() {
  line.send(Frame{Message::ping});
  std::optional<Frame> frame = line.receive();
  while (frame && frame->type != Message::pong) {
    frame = line.receive();
  }
  return frame.has_value();
}

void Mock::open_region(std::uint64_t handle, const std::string& name) {
  line.send(open(1, {{handle, name}}));
  const Bytes body = line.expect(Message::opened);
  base::Reader in(body);
  in.raw(sizeof(std::uint64_t) + sizeof(std::uint32_t) + sizeof handle);
  if (!in.flag()) {
    throw error_in(in);
  }
}

}  // namespace yonder::mock

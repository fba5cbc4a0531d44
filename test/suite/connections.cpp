// Listening, connecting, trust, and the errors on the way.
#include <future>

#include "support/loopback.hpp"
#include "support/suite.hpp"

namespace yonder::test {
namespace {

ContextOptions listening_on(const std::string& address) {
  ContextOptions options = connecting();
  options.listen = address;
  return options;
}

ContextOptions with_token(ContextOptions options, const std::string& token) {
  options.token = token;
  return options;
}

std::string port_of(const std::string& address) { return address.substr(address.rfind(':') + 1); }

/// Connects, reads a region, and compares.
std::string try_out(const Context& context, const Partner& owner, const std::string& address) {
  const BlockSpec owned{Memory::host(), 5001};
  const Descriptor descriptor = owner.expose("", owned);
  return read_and_compare(context, context.connect(address).open(descriptor), owned.contents);
}

std::string try_out(const Context& context) {
  const Partner owner;
  return try_out(context, owner, owner.address());
}

TEST_CASE("Both ends see a connection begin and end", "[connections]") {
  const Context context(listening());
  CHECK(port_of(context.address()) != "0");
  CHECK(Context(connecting()).address().empty());
  CHECK(OUTCOME(context.accept(std::chrono::milliseconds(10))) == ErrorCode::timed_out);

  const Partner visitor(connecting());
  const std::string provider = visitor.connect(context.address());
  const Peer peer = context.accept();
  CHECK(peer.provider() == provider);
  CHECK(peer.connected());
  CHECK_FALSE(peer.wait_for_disconnect(std::chrono::milliseconds(10)));

  visitor.process().run([](ChildState& state) { state.peer = Peer(); });
  CHECK(peer.wait_for_disconnect(hang_timeout()));
  CHECK_FALSE(peer.connected());
}

TEST_CASE("After a disconnect, calls fail and connecting again works", "[core][connections]") {
  const Link link;
  CHECK(link.peer.address() == link.owner.address());
  const RemoteRegion remote = link.share("data", {Memory::host(), 10});
  link.peer.disconnect();
  Bytes local(10);
  CHECK_FALSE(link.peer.connected());
  CHECK(outcome_of(remote.read(0, local)) == ErrorCode::disconnected);
  CHECK(OUTCOME(link.peer.open("data")) == ErrorCode::disconnected);
  CHECK(try_out(link.context, link.owner, link.owner.address()) == kSame);
}

TEST_CASE("A port where nothing listens refuses the connection", "[connections][errors]") {
  const LoopbackSocket unheard;
  const Context context(connecting());
  const Outcome outcome = OUTCOME(context.connect(unheard.address()));
  CAPTURE(outcome);
  CHECK(outcome == ErrorCode::connection_refused);
  CHECK(outcome.mentions(unheard.address()));
  CHECK(try_out(context) == kSame);
}

TEST_CASE("A port in use is named", "[connections][errors]") {
  ContextOptions options = listening();
  // Its lingering connection keeps the port from other processes, but not from a restarted owner.
  const Context visitor(connecting());
  Peer visit;
  {
    const Partner holder;
    visit = visitor.connect(holder.address());
    options.listen = holder.address();
    const Outcome outcome = OUTCOME(Context(options));
    CAPTURE(outcome);
    CHECK(outcome == ErrorCode::address_in_use);
    CHECK(outcome.mentions(holder.address()));
  }
  CHECK(Context(options).address() == options.listen);
}

TEST_CASE("Text that is no address is refused", "[connections][errors]") {
  const LoopbackSocket held;
  const std::string port = std::to_string(held.port());
  const Context context(connecting());
  CHECK(OUTCOME(context.connect("")) == ErrorCode::invalid_argument);
  for (const std::string& text : std::vector<std::string>{
           "127.0.0.1", "127.0.0.1:", "127.0.0.1:" + port + "x", "127.0.0.1:-" + port,
           "127.0.0.1:" + std::to_string(held.port() + 65'536), "[::1", "[::1]"}) {
    CAPTURE(text);
    CHECK(OUTCOME(context.connect(text)) == ErrorCode::invalid_argument);
    CHECK(OUTCOME(Context(listening_on(text))) == ErrorCode::invalid_argument);
  }
  CHECK(try_out(context) == kSame);
}

TEST_CASE("Listening beyond loopback needs a token or consent", "[connections][errors]") {
  // With the port held, an attempt to bind would fail in another way, and could expose nothing.
  const LoopbackSocket held;
  held.listen();
  const Outcome outcome = OUTCOME(Context(listening_on("0.0.0.0:" + std::to_string(held.port()))));
  CAPTURE(outcome);
  CHECK(outcome == ErrorCode::authentication_failed);
  CHECK(outcome.mentions("YONDER_TOKEN"));
}

TEST_CASE("Only the right token gets in", "[connections][errors]") {
  const std::string secret = "correct horse battery staple";
  const Partner owner(with_token(listening(), secret));
  for (const std::string& token : {std::string(), secret + "!", secret.substr(1)}) {
    const Outcome outcome =
        OUTCOME(Context(with_token(connecting(), token)).connect(owner.address()));
    CAPTURE(token, outcome);
    CHECK(outcome == ErrorCode::authentication_failed);
    CHECK_FALSE(outcome.mentions("horse"));
  }
  const Outcome accepted = OUTCOME(owner.process().run(
      [](ChildState& state) { (void)state.context->accept(std::chrono::milliseconds(10)); }));
  CHECK(accepted == ErrorCode::timed_out);
  CHECK(try_out(Context(with_token(connecting(), secret)), owner, owner.address()) == kSame);
}

TEST_CASE("An owner that cannot prove the token is refused", "[connections][errors]") {
  const Partner owner;
  const Context context(with_token(connecting(), "correct horse battery staple"));
  CHECK(OUTCOME(context.connect(owner.address())) == ErrorCode::authentication_failed);
}

TEST_CASE("A server that is not Yonder is recognised", "[connections][errors]") {
  const LoopbackSocket server;
  server.listen();
  [[maybe_unused]] const auto serving = std::async(std::launch::async, [&] {
    server.answer("HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
  });
  const Context context(connecting());
  CHECK(OUTCOME(context.connect(server.address())) == ErrorCode::incompatible_peer);
  CHECK(try_out(context) == kSame);
}

TEST_CASE("A server that says nothing runs out of time", "[connections][errors]") {
  const LoopbackSocket server;
  server.listen();
  const Context context(connecting());
  CHECK(OUTCOME(context.connect(server.address(), std::chrono::milliseconds(100))) ==
        ErrorCode::timed_out);
  CHECK(try_out(context) == kSame);
}

TEST_CASE("A host is reached by name", "[connections]") {
  if (!listening().listen.starts_with("127.0.0.1:")) return skip("this run is not on loopback");
  const Partner owner;
  CHECK(try_out(Context(connecting()), owner, "localhost:" + port_of(owner.address())) == kSame);
}

TEST_CASE("IPv6 loopback works", "[connections]") {
  if (listening().insecure) return skip("this run is not on loopback");
  if (!has_ipv6_loopback()) return skip("this machine has no IPv6 loopback address");
  const Partner owner(listening_on("[::1]:0"));
  CHECK(owner.address().starts_with("[::1]:"));
  CHECK(try_out(Context(connecting()), owner, owner.address()) == kSame);
}

}  // namespace
}  // namespace yonder::test

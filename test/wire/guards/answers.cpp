#include <future>

#include "guards/scene.hpp"

// What an initiator makes of an owner that answers wrongly.
namespace yonder::mock {
namespace {

TEST_CASE_METHOD(Scene, "A wrong answer ends the read, and leaves its buffer alone") {
  const Peer good = accept();
  Mock mock(fabric, dial());
  mock.join();
  const Peer peer = accept();
  const std::vector<RemoteRegion> remotes = open_mock(peer, mock);
  const Guarded buffer(context, Memory::host());
  const Transfer read = remotes.front().read(0, buffer.span(), {.timeout = patience});
  mock.line.expect(Message::fetch);

  ErrorCode code = ErrorCode::disconnected;
  std::string_view words;
  SECTION("done in place of a lease") {
    mock.line.send(done(0));
    words = "asked nothing";
  }
  SECTION("a lease for another step") {
    mock.line.send(lease(1, fabric.registered->key()));
    words = "unknown step";
  }
  SECTION("a lease that is cut short") {
    Frame answer = lease(0, fabric.registered->key());
    answer.body.pop_back();
    mock.line.send(answer);
    code = ErrorCode::incompatible_peer;
    words = "cut short";
  }
  SECTION("a failure with an unknown code") {
    mock.line.send(failed(0, static_cast<ErrorCode>(9999)));
    code = ErrorCode::system_failure;
    words = "at the owner, the mock refuses";
  }
  SECTION("a goodbye") {
    mock.line.send(goodbye(ErrorCode::cancelled));
    words = "the mock refuses";
  }
  check_error(error_of([&] { read.wait(); }), code, words);
  CHECK(buffer.unchanged());
  check_unharmed();
}

TEST_CASE_METHOD(Scene, "An answer that does not match its question fails the call") {
  const Peer good = accept();
  Mock mock(fabric, dial());
  mock.join();
  const Peer peer = accept();
  // Under handle 1, in call 2.
  auto opening = std::async(std::launch::async, [&] { return peer.open("mock"); });
  mock.line.expect(Message::open);
  SECTION("no region") { mock.line.send(opened(2, {})); }
  SECTION("another region") { mock.line.send(opened(2, {{7, fabric.describe(true)}})); }
  SECTION("a list") { mock.line.send(listed(2, {})); }
  check_error(error_of([&] { opening.get(); }), ErrorCode::disconnected, "another");
  check_unharmed();
}

TEST_CASE_METHOD(Scene, "A peer of release 0.1 is sent no message that it cannot take") {
  const Peer good = accept();
  Mock mock(fabric, dial());
  mock.join();
  const Peer peer = accept();
  check_error(peer.notify(std::string(4097, 'n')).error(), ErrorCode::limit_exceeded,
              "release 0.1 has at most 4096 bytes");
  check_error(error_of([&] { (void)peer.metrics(); }), ErrorCode::unsupported, "release 0.1");
  CHECK(peer.connected());
}

TEST_CASE_METHOD(Scene, "A peer's metrics stay text, and its unknown routes are ignored") {
  const Peer good = accept();
  Mock mock(fabric, dial());
  mock.join(wire::metrics);
  const Peer peer = accept();
  const Future<std::string> asked = peer.metrics_async();
  mock.line.expect(Message::ask_metrics);
  mock.line.send(Frame{Message::tally, wire::encode(wire::Tally{200, true, 1, 987654321})});
  mock.line.send(Frame{Message::metrics, wire::encode(wire::Metrics{1, "a\x1b[2J 1\nb\xff 2"})});
  CHECK(asked.get() == "a\\x1b[2J 1\nb\\xff 2\n");
  CHECK(context.metrics().find("987654321") == std::string::npos);
  check_unharmed();
}

}  // namespace
}  // namespace yonder::mock

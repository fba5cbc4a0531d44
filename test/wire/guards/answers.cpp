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

}  // namespace
}  // namespace yonder::mock

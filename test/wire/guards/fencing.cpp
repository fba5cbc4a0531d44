// Permits and resets.
#include "guards/scene.hpp"

namespace yonder::mock {
namespace {

template <typename Body>
Frame frame_of(const Body& body) {
  return {Body::type, wire::encode(body)};
}

TEST_CASE_METHOD(Scene, "A writer gets its permit, whichever unknown sessions it gives up") {
  Mock mock(fabric, dial());
  mock.join(wire::permits | wire::resets);
  mock.line.send(frame_of(wire::AskPermit{{base::Secret(), base::random_secret()}}));
  CHECK_NOTHROW(mock.line.expect(Message::permit));
  check_unharmed();
}

TEST_CASE_METHOD(Scene, "A permit or a reset that is out of turn ends only that connection") {
  Mock mock(fabric, dial());
  std::string_view words = "out of turn";
  SECTION("a permit that nobody asked for") {
    mock.join(wire::permits);
    mock.line.send(frame_of(wire::Permit()));
    words = "not asked for";
  }
  SECTION("asking without the feature") {
    mock.join();
    mock.line.send(frame_of(wire::AskPermit()));
    words = "unknown";
  }
  SECTION("a reset without the feature") {
    mock.join();
    mock.line.send(frame_of(wire::Reset()));
  }
  SECTION("an invitation to the listening side") {
    mock.join(wire::resets);
    mock.line.send(frame_of(wire::Invite()));
  }
  check_error(mock.line.goodbye(), incompatible, words);
  check_unharmed();
}

TEST_CASE_METHOD(Scene, "A reset is answered, and followed by a new invitation") {
  Mock mock(fabric, dial());
  mock.join(wire::resets);
  mock.line.send(frame_of(wire::Reset{true}));
  CHECK_NOTHROW(mock.line.expect(Message::reset));
  CHECK_NOTHROW(mock.line.expect(Message::invite));
  check_unharmed();
}

}  // namespace
}  // namespace yonder::mock

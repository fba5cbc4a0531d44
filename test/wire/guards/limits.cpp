#include "guards/scene.hpp"
#include "peer/node.hpp"
#include "peer/session.hpp"
#include "transfer/engine.hpp"

// The limits that docs/security.md states, as numbers, so that changing one fails here.
namespace yonder::mock {
namespace {

constexpr ErrorCode over = ErrorCode::limit_exceeded;

TEST_CASE_METHOD(Scene, "A name has at most 1024 bytes") {
  const std::byte byte{};
  const std::string longest(1024, 'n');
  const std::string too_long = longest + 'n';
  const Region region = context.expose(longest, ConstSpan(&byte, 1));
  CHECK(old_peer.open(longest).size() == 1);
  check_error(error_of([&] { (void)context.expose(too_long, ConstSpan(&byte, 1)); }), over, "1024");
  check_error(error_of([&] { (void)old_peer.open(too_long); }), over, "1024");
  check_unharmed();
}

TEST_CASE_METHOD(Scene, "A batch has at most 2^26 pieces") {
  const RemoteRegion remote = old_peer.open("shared");
  Bytes local(1);
  Batch batch;
  batch.add(remote, 0, local);
  const Strided rest{.first = {.size = 1}, .count = 1U << 26U};
  check_error(error_of([&] { batch.add(remote, local, rest); }), over, "67108864");
  CHECK(batch.piece_count() == 1);
}

TEST_CASE("A context has at most 16 lanes") {
  CHECK_NOTHROW(Context({.lanes = 16}));
  check_error(error_of([] { const Context context({.lanes = 17}); }), over, "16");
}

// These two go below the API, where a region or a peer costs next to nothing.

TEST_CASE("A context exposes at most 2^20 regions") {
  const auto region = [](std::uint64_t id) {
    return std::make_shared<peer::ExposedRegion>(Descriptor{.id = id}, fabric::Range(), nullptr);
  };
  peer::Catalog catalog;
  catalog.add(std::vector{region(1)});
  const std::vector rest(1U << 20U, region(2));
  check_error(error_of([&] { catalog.add(rest); }), over, "1048576");
  CHECK(catalog.find(2) == nullptr);
}

TEST_CASE("A context has at most 4096 peers") {
  const peer::Settings settings(options());
  const auto engine = std::make_shared<transfer::Engine>(settings);
  const auto node = std::make_shared<peer::Node>(settings, "tcp", engine);
  const base::Address address = base::Address::resolve("127.0.0.1:0").front();
  std::shared_ptr<peer::Session> last;
  for (int i = 0; i < 4096; ++i) {
    last = node->add_session(address, false);
  }
  check_error(error_of([&] { node->add_session(address, false); }), over, "4096");
  last->close(Error(ErrorCode::disconnected, "it makes room"));
  CHECK_NOTHROW(node->add_session(address, false));
  node->shut_down();
  engine->shut_down();
}

}  // namespace
}  // namespace yonder::mock

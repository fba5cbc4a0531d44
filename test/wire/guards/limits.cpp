#include "engine/dispatcher.hpp"
#include "guards/scene.hpp"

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

TEST_CASE("A context can be given at most 16 lanes and 32 NICs") {
  CHECK_NOTHROW(Context({.lanes = 16}));
  check_error(error_of([] { const Context context({.lanes = 17}); }), over, "16");
  CHECK_NOTHROW(Context({.nics = std::vector<std::string>(32, "lo")}));
  const std::vector<std::string> too_many(33, "lo");
  check_error(error_of([&] { const Context context({.nics = too_many}); }), over, "32");
}

// These two go below the API, where a region or a peer costs next to nothing.

TEST_CASE("A context exposes at most 2^20 regions") {
  const auto region = [](std::uint64_t id) {
    return std::make_shared<control::ExposedRegion>(Descriptor{.id = id}, fabric::Range(), nullptr);
  };
  control::Catalog catalog;
  catalog.add(std::vector{region(1)});
  const std::vector rest(1U << 20U, region(2));
  check_error(error_of([&] { catalog.add(rest); }), over, "1048576");
  CHECK(catalog.find(std::array{wire::Open::Wanted{.id = 2}}).front() == nullptr);
}

TEST_CASE("A context has at most 4096 peers") {
  const auto resources = std::make_shared<engine::Resources>(options());
  // No control thread has started, so this one may run its loop.
  control::Roster roster;
  std::shared_ptr<control::Session> last;
  const auto add = [&] {
    const auto session = std::make_shared<engine::Dispatcher>(resources, "nobody", false);
    roster.add(session);
    last = session;
  };
  for (int i = 0; i < 4096; ++i) {
    add();
  }
  check_error(error_of(add), over, "4096");
  last->close(Error(ErrorCode::disconnected, "it makes room"));
  CHECK_NOTHROW(add());
  base::Reactor& reactor = resources->node->reactor();
  reactor.fail_tasks(Error(ErrorCode::disconnected, "the case is over"));
  reactor.advance_tasks();
  reactor.drop_retired();
  reactor.stop();
}

}  // namespace
}  // namespace yonder::mock

#include "guards/scene.hpp"

// What an owner makes of a peer that has passed the handshake.
namespace yonder::mock {
namespace {

constexpr std::uint32_t size = Guarded::size;

struct Joined : Scene {
  Joined() : mock(fabric, dial()) {
    mock.join();
    open_regions(mock);
  }

  void lease_slot(std::uint32_t step) {
    mock.line.send(reserve(step, shared));
    mock.line.expect(Message::lease);
  }

  void check_step_fails(const Frame& request, ErrorCode code, std::string_view words) {
    if (request.type == Message::commit) {
      lease_slot(0);
    }
    mock.line.send(request);
    const Bytes body = mock.line.expect(Message::failed);
    base::Reader in(body);
    CHECK(in.get<std::uint32_t>() == 0);
    check_error(error_in(in), code, words);
  }

  void check_both_ways_fail(const std::vector<Run>& runs, ErrorCode code, std::string_view words) {
    check_step_fails(fetch(0, runs), code, words);
    check_step_fails(commit(0, runs), code, words);
  }

  void check_dropped(const Frame& message, std::string_view words) {
    mock.line.send(message);
    check_error(mock.line.goodbye(), incompatible, words);
  }

  Mock mock;
};

// Shows that the other cases would notice a change.
TEST_CASE_METHOD(Joined, "A commit up to a region's last byte changes that region alone") {
  for (const Handle handle : {shared, device}) {
    lease_slot(0);
    mock.line.send(commit(0, {{handle, {{0, 1}, {size - 1, 1}}}}));
    mock.line.expect(Message::done);
    CHECK_FALSE(memory[handle - 1].unchanged());
  }
  CHECK(intact());
}

TEST_CASE_METHOD(Joined, "A bad list of pieces fails its step alone, and moves no byte") {
  SECTION("outside the region") {
    const std::vector<Run::Piece> outside{{size, 1},     {size - 1, 2},   {0, size + 1},
                                          {size + 1, 0}, {UINT64_MAX, 2}, {1, UINT32_MAX}};
    for (const Handle handle : {shared, device}) {
      for (const Run::Piece& piece : outside) {
        CAPTURE(handle, piece.offset, piece.size);
        check_both_ways_fail({{handle, {{0, 8}, piece}}}, ErrorCode::out_of_range, "outside");
      }
    }
  }
  SECTION("without the right") {
    const Run allowed{shared, {{0, 8}}};
    check_step_fails(fetch(0, {{write_only, {{0, 8}}}}), ErrorCode::access_denied, "read");
    check_step_fails(fetch(0, {allowed, {write_only, {{0, 8}}}}), ErrorCode::access_denied, "read");
    check_step_fails(commit(0, {{read_only, {{0, 8}}}}), ErrorCode::access_denied, "write");
    check_step_fails(commit(0, {allowed, {read_only, {{0, 8}}}}), ErrorCode::access_denied,
                     "write");
    check_step_fails(settle(0, read_only), ErrorCode::access_denied, "write");
  }
  SECTION("into a slot for a read-only region") {
    check_step_fails(reserve(0, read_only), ErrorCode::access_denied, "write");
  }
  SECTION("with an unknown handle") {
    check_both_ways_fail({{99, {{0, 8}}}}, ErrorCode::region_closed, "closed");
  }
  SECTION("with a handle that it gave back") {
    mock.line.send(detach(device));
    check_both_ways_fail({{device, {{0, 8}}}}, ErrorCode::region_closed, "closed");
  }
  SECTION("with more pieces than a slot has room for") {
    check_both_ways_fail({{shared, {5000, {0, 1}}}}, incompatible, "too many pieces");
  }
  SECTION("with more bytes than a slot holds") {
    check_both_ways_fail({{shared, {300, {0, size}}}}, incompatible, "outside its slot");
  }
  SECTION("with two kinds of memory") {
    check_both_ways_fail({{shared, {{0, 8}}}, {device, {{0, 8}}}}, incompatible, "together");
  }
  SECTION("with fewer pieces than it announces") {
    Frame request = fetch(0, {{shared, {{0, 8}, {8, 8}}}});
    request.body.pop_back();
    check_step_fails(request, incompatible, "cut short");
  }
  SECTION("for the local path, which this peer is not on") {
    check_step_fails(fetch(0, {{shared, {{0, 8}}}}, true), incompatible, "local path");
    check_step_fails(pull(0, {{shared, {{0, 8}}}}), incompatible, "local path");
  }
  mock.line.send(fetch(0, {{read_only, {{0, size}}}}));
  mock.line.expect(Message::lease);
  check_unharmed();
}

TEST_CASE_METHOD(Joined, "A peer that breaks the protocol is told why, and dropped") {
  SECTION("an oversized message") {
    mock.line.send(header(Message::open, wire::limit::message_bytes + 1));
    check_error(mock.line.goodbye(), incompatible, "protocol");
  }
  SECTION("an unknown type") { check_dropped({static_cast<Message>(200)}, "unknown"); }
  SECTION("a second hello") { check_dropped(greeting(Message::hello, {}), "unknown"); }
  SECTION("a second ready") { check_dropped(mock.own_ready(), "out of turn"); }
  SECTION("an answer to no call") { check_dropped(listed(7, {}), "not asked"); }
  SECTION("an answer to no step") { check_dropped(done(0), "unknown step"); }
  SECTION("an answer to no notification") { check_dropped(notified(true), "not sent"); }
  SECTION("an oversized notification") {
    check_dropped(notify(std::string(wire::limit::notification_bytes + 1, 'n')), "over a limit");
  }
  SECTION("an unknown atomic") {
    check_dropped(apply(1, shared, {static_cast<wire::Atomic::Opcode>(3)}), "unknown atomic");
  }
  SECTION("a commit without a lease") {
    check_dropped(commit(0, {{shared, {{0, 8}}}}), "another state");
  }
  SECTION("a step that is in use") {
    lease_slot(0);
    check_dropped(reserve(0, shared), "another state");
  }
  SECTION("too many steps") { check_dropped(reserve(wire::limit::steps, shared), "over a limit"); }
  SECTION("an oversized step") {
    check_dropped(fetch(0, {{shared, {50'000, {0, 1}}}}), "over a limit");
  }
  const auto check_open_drops = [&](const Named& region) {
    check_dropped(open(1, {region}), "bad handle or name");
  };
  SECTION("a handle that is in use") { check_open_drops({shared, "shared"}); }
  SECTION("a name that is too long") {
    check_open_drops({9, std::string(wire::limit::name_bytes + 1, 'n')});
  }
  SECTION("too many regions in one message") {
    check_dropped(open(1, {wire::limit::regions_per_message + 1, {9, "shared"}}), "too many");
  }
  check_unharmed();
}

TEST_CASE_METHOD(Joined, "A peer that ignores a full inbox gets no more into it") {
  const std::uint32_t limit = options().notification_limit;
  for (std::uint32_t sent = 0; sent < limit + 100; ++sent) {
    mock.line.send(notify("note", true));
  }
  REQUIRE(mock.catch_up());
  std::uint32_t received = 0;
  while (context.receive({})) {
    ++received;
  }
  CHECK(received == limit);
  check_unharmed();
}

TEST_CASE_METHOD(Joined, "A peer that keeps every slot that it gets leaves some for the others") {
  for (std::uint32_t step = 0; step < wire::limit::steps; ++step) {
    mock.line.send(reserve(step, shared));
  }
  REQUIRE(mock.catch_up());
  check_unharmed();
  CHECK(context.staging_bytes() <= options().staging_limit);
}

TEST_CASE_METHOD(Scene, "A peer that asks and never reads is dropped") {
  const std::byte byte{};
  std::vector<Region> padding;
  for (char letter = 'a'; letter <= 'z'; ++letter) {
    const std::string name(wire::limit::name_bytes, letter);
    padding.push_back(context.expose(name, ConstSpan(&byte, 1)));
  }
  const Peer good = accept();
  Mock mock(fabric, dial());
  mock.join();
  const Peer deaf = accept();
  const std::size_t answer_bytes = padding.size() * wire::limit::name_bytes;
  for (std::size_t owed = 0; owed < 2 * wire::limit::backlog_bytes; owed += answer_bytes) {
    mock.line.send(list(1));
  }
  REQUIRE(deaf.wait_for_disconnect(patience));
  check_error(error_of([&] { (void)deaf.list(); }), ErrorCode::disconnected, "more than it reads");
  CHECK(good.connected());
  check_unharmed();
}

TEST_CASE("A peer that ignores a revocation is dropped") {
  ContextOptions brief = options();
  brief.listen = "127.0.0.1:0";
  brief.close_timeout = std::chrono::milliseconds(50);
  const Context context(brief);
  const std::byte byte{};
  Region region = context.expose("byte", ConstSpan(&byte, 1));
  Fabric fabric;
  Mock mock(fabric, Line::to(context.address()));
  mock.join();
  mock.open_region(1, "byte");
  region.close();
  mock.line.expect(Message::revoke);
  check_error(mock.line.goodbye(), ErrorCode::disconnected, "did not let go");
}

TEST_CASE("A disconnected peer hears of no region that was closed afterwards") {
  ContextOptions listening = options();
  listening.listen = "127.0.0.1:0";
  const Context context(listening);
  const std::byte byte{};
  Fabric fabric;
  // The worker sends the goodbye, and in some rounds does so before the region closes.
  for (int round = 0; round < 20; ++round) {
    Region region = context.expose("byte", ConstSpan(&byte, 1));
    Mock mock(fabric, Line::to(context.address()));
    mock.join();
    mock.open_region(1, "byte");
    context.accept().disconnect();
    region.close();
    check_error(mock.line.goodbye(), ErrorCode::disconnected, "the application closed");
  }
}

}  // namespace
}  // namespace yonder::mock

// Links that fall silent, fail and return.
#include <thread>

#include "rig.hpp"

namespace strict_test {
namespace {

constexpr std::chrono::milliseconds kWhile(100);
constexpr std::size_t kSeveralFrames = std::size_t{1} << 20;

/// Keeps a link in a state until the end of the scope.
class Outage {
 public:
  Outage(const char* nic, const char* state) : nic_(nic) { set_link(nic, state); }
  Outage(const Outage&) = delete;
  Outage& operator=(const Outage&) = delete;
  ~Outage() { end(); }  // NOLINT(bugprone-exception-escape): the constructor has found the function

  void end() const { set_link(nic_, "up"); }

 private:
  const char* nic_;
};

Rma delivered_write(Rig& rig) {
  Rma write = rig.rma(FI_WRITE);
  write.flags |= FI_DELIVERY_COMPLETE;
  return write;
}

TEST_CASE("Nothing crosses a silent link until it returns") {
  Rig rig(kTwoNics, EITHER_TYPE, kSeveralFrames);
  if (GENERATE(true, false)) {
    REQUIRE(rig.passes(rig.rma()));
  }
  rig.own.fill(2);
  const Outage outage(GENERATE("near", "far"), "silent");
  ok(post(rig.client, GENERATE(true, false) ? rig.rma() : delivered_write(rig)));
  const auto before = std::pair(rig.own.contents(), rig.theirs.contents());
  rig.poll_for(kWhile);
  CHECK(rig.client.finished.empty());
  CHECK((before == std::pair(rig.own.contents(), rig.theirs.contents())));
  outage.end();
  CHECK(rig.next_finished(rig.client).error == 0);
  CHECK((rig.own.contents() == rig.theirs.contents()));
}

TEST_CASE("A returning link wakes those who sleep") {
  Rig rig(kTwoNics, EITHER_TYPE);
  const Outage outage("near", "silent");
  ok(post(rig.client, rig.rma()));
  const std::jthread server([&] {
    std::this_thread::sleep_for(kWhile);
    outage.end();
    fi_cq_data_entry entry{};
    fi_cq_sread(rig.owner.queue.get(), &entry, 1, nullptr, -1);
  });
  int rounds = 0;
  for (rig.client.poll(); rig.client.finished.empty(); rig.client.poll()) {
    ++rounds;
    rig.client.sleep();
  }
  fi_cq_signal(rig.owner.queue.get());
  CHECK(rig.client.finished.front().error == 0);
  CHECK(rounds < 100);
}

TEST_CASE("The writes of a closed endpoint never land") {
  Rig rig(kTwoNics, EITHER_TYPE, GENERATE(std::size_t{64}, kSeveralFrames));
  REQUIRE(rig.passes(rig.rma()));
  const auto before = rig.theirs.contents();
  rig.own.fill(2);
  // With a link that stays up, it is the owner that has stopped polling.
  const auto [nic, state] = GENERATE(
      table<const char*, std::string>({{"near", "silent"}, {"far", "silent"}, {"far", "up"}}));
  const Outage outage(nic, state.c_str());
  ok(post(rig.client, delivered_write(rig)));
  if (state == "silent") {
    rig.poll_for(kWhile);
  } else {
    std::this_thread::sleep_for(kWhile);
  }
  rig.client.endpoint.reset();
  outage.end();
  rig.poll_for(kWhile);
  CHECK((rig.theirs.contents() == before));
}

TEST_CASE("A failing link fails operations from either end, until it returns") {
  Rig rig(kTwoNics, EITHER_TYPE);
  const char* nic = GENERATE("near", "far");
  const bool pending = GENERATE(true, false);
  const Outage outage(nic, pending ? "silent" : "failing");
  ok(post(rig.client, rig.rma()));
  rig.poll_for(kWhile / 10);
  set_link(nic, "failing");
  const Finished failed = rig.next_finished(rig.client);
  CHECK(failed.error == FI_EIO);
  CHECK(failed.words == "the link is down (near)");
  CHECK(rig.own.contents() != rig.theirs.contents());
  outage.end();
  if (!pending || !rig.client.is_connected_type()) {
    CHECK(rig.passes(rig.rma()));
  }
}

TEST_CASE("A connection waits for a silent link, and a failing one refuses it") {
  Rig rig(kTwoNics, FI_EP_MSG);
  rig.client.endpoint.reset();
  REQUIRE(rig.next_event(rig.owner).type == FI_SHUTDOWN);
  const char* nic = GENERATE("near", "far");
  const Outage outage(nic, "silent");
  rig.client.connect(rig.owner.listen());
  rig.poll_for(kWhile);
  CHECK(rig.owner.events.empty());
  CHECK(rig.client.events.empty());
  if (GENERATE(true, false)) {
    outage.end();
    rig.owner.accept(rig.next_event(rig.owner));
    CHECK(rig.next_event(rig.client).type == FI_CONNECTED);
  } else {
    set_link(nic, "failing");
    const Event refusal = rig.next_event(rig.client);
    CHECK(refusal.error == FI_ECONNREFUSED);
    CHECK(refusal.words == "the link is down");
    CHECK(rig.owner.events.empty());
  }
}

}  // namespace
}  // namespace strict_test

#include "support/metrics.hpp"

#include <thread>

#include "support/suite.hpp"
#include "support/usage.hpp"

namespace yonder::test {
namespace {

using std::chrono::milliseconds;

std::string sample(const std::string& name, const std::string& role, Route route, bool write) {
  return "yonder_" + name + "{role=\"" + role + "\",path=\"" + std::string(to_string(route)) +
         "\",direction=\"" + (write ? "write" : "read");
}

std::string errors(const std::string& role, ErrorCode code) {
  return "yonder_errors_total{role=\"" + role + "\",code=\"" + std::string(to_string(code));
}

TEST_CASE("Both ends count a transfer, by its path and direction", "[metrics]") {
  each_memory([](Memory memory) {
    const Link link;
    const RemoteRegion remote = link.share("data", {memory, kMiB});
    const Block local(link.context, {memory, kMiB});
    for (const bool write : {false, true}) {
      const std::uint64_t size = write ? kMiB / 2 : kMiB;
      const Span span = local.subspan(0, size);
      const Transfer transfer = write ? remote.write(0, span) : remote.read(0, span);
      transfer.wait();
      const Path path = transfer.path();
      const auto bytes = static_cast<double>(size);

      const std::string ours = link.context.metrics();
      CHECK(sum_of(ours, sample("bytes_total", "initiator", path.route, write)) == bytes);
      CHECK(sum_of(ours, sample("transfers_total", "initiator", path.route, write)) == 1);
      CHECK(sum_of(ours, "yonder_bytes_total{role=\"owner\"") == 0);

      // What the owner copied itself, it knows at once. It hears of the rest soon.
      const double copied =
          sum_of(link.peer.metrics(), std::string("yonder_owner_copied_bytes_total{direction=\"") +
                                          (write ? "write" : "read"));
      if (path.owner == Route::staged || path.owner == Route::direct) {
        CHECK(copied == (path.owner == Route::staged ? bytes : 0));
      }
      CHECK(eventually([&] {
        return sum_of(link.peer.metrics(), sample("bytes_total", "owner", path.route, write)) ==
               bytes;
      }));
    }
    const std::string theirs = link.peer.metrics();
    CHECK(sum_of(theirs, "yonder_transfers_total") == 2);
    CHECK(sum_of(theirs, "yonder_regions") == 1);
    CHECK(sum_of(theirs, "yonder_region_bytes") == kMiB);
    CHECK(sum_of(theirs, "yonder_peers{state=\"connected\"") == 1);
    CHECK(sum_of(theirs, "yonder_rail_open_lanes") >= 1);
    CHECK(sum_of(theirs, "yonder_staging_allocated_bytes") == double(link.owner.staging_bytes()));
  });
}

TEST_CASE("Counts outlast their connection, at both ends", "[metrics]") {
  ContextOptions options = listening();
  options.lanes = 1;
  const Context owner(options);
  const Context user(connecting());
  Bytes bytes(1000);
  Region region = owner.expose("data", bytes, Access::read);
  Bytes local(bytes.size());
  for (int round = 0; round < 3; ++round) {
    user.connect(owner.address()).open("data").read(0, local).wait();
  }
  CHECK(eventually([&] { return sum_of(owner.metrics(), "yonder_peers") == 0; }));
  for (const Context* context : {&owner, &user}) {
    CHECK(sum_of(context->metrics(), "yonder_bytes_total") == 3000);
    CHECK(sum_of(context->metrics(), "yonder_connections_total") == 3);
  }
  const std::string metrics = user.metrics();
  CHECK(sum_of(metrics, "yonder_transfer_seconds_count") == 3);
  CHECK(sum_of(metrics, "yonder_transfer_seconds_bucket{direction=\"read\",le=\"+Inf\"") == 3);
  CHECK(sum_of(metrics, "yonder_transfer_seconds_bucket{direction=\"read\",le=\"0.000001\"") == 0);
  const std::chrono::duration<double> total = user.counters().total_latency;
  CHECK(std::abs(sum_of(metrics, "yonder_transfer_seconds_sum") - total.count()) < 1e-9);

  const double registered =
      sum_of(owner.metrics() + "yonder_registered_bytes 0\n", "yonder_registered_bytes");
  region.close();
  CHECK(sum_of(owner.metrics(), "yonder_region_bytes") == 0);
  CHECK((registered == 0 || eventually([&] {
           return sum_of(owner.metrics(), "yonder_registered_bytes") <= registered - 1000;
         })));
}

TEST_CASE("Errors are counted by their code, and queues by their length", "[metrics]") {
  ContextOptions options = listening();
  options.notification_limit = 1;
  const Context owner(options);
  const Context user(connecting());
  const Peer peer = user.connect(owner.address());
  Bytes bytes(100);
  const Region region = owner.expose("data", bytes, Access::read);
  Bytes local(bytes.size());
  CHECK(OUTCOME(peer.open("absent")) == ErrorCode::not_found);
  const RemoteRegion remote = peer.open("data");
  CHECK(outcome_of(remote.read(1, local)) == ErrorCode::out_of_range);
  peer.notify("first").wait();
  const Transfer waiting = remote.read(0, local, {.notify = "second"});

  const std::string ours = user.metrics();
  const std::string theirs = owner.metrics();
  CHECK(sum_of(ours, errors("initiator", ErrorCode::not_found)) == 1);
  CHECK(sum_of(ours, errors("initiator", ErrorCode::out_of_range)) == 1);
  CHECK(sum_of(ours, "yonder_errors_total") == 2);
  CHECK(sum_of(theirs, errors("owner", ErrorCode::not_found)) == 1);
  CHECK(sum_of(ours, "yonder_pending_transfers") == 1);
  CHECK(sum_of(ours, "yonder_pending_bytes") == 100);
  CHECK(sum_of(ours, "yonder_notifications_total{direction=\"sent\"") == 1);
  CHECK(sum_of(ours, "yonder_transfers_total") == 0);
  CHECK(sum_of(theirs, "yonder_notifications_total{direction=\"received\"") == 1);
  CHECK(sum_of(theirs, "yonder_queued_notifications") == 1);
  CHECK(sum_of(theirs, "yonder_queued_notification_bytes") == 5);
}

TEST_CASE("A transfer's times tell waiting from moving", "[metrics]") {
  const Link link;
  const RemoteRegion remote = link.share("data", {Memory::host(), kMiB});
  Bytes local(kMiB);
  const auto began = std::chrono::steady_clock::now();
  const Transfer read = remote.read(0, local);
  read.wait();
  CHECK(read.times().moving > Duration());
  CHECK(read.times().queued + read.times().moving <= std::chrono::steady_clock::now() - began);

  // This one cannot begin until the owner has answered the open.
  link.owner.process().stop();
  const Transfer early = link.peer.open_async("data").early().read(0, local);
  std::this_thread::sleep_for(milliseconds(50));
  CHECK(early.times().queued == Duration());
  link.owner.process().resume();
  early.wait();
  CHECK(early.times().queued >= milliseconds(50));
}

}  // namespace
}  // namespace yonder::test

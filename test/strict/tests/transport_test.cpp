// Apart from its demands, the provider must behave as any other does.
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <thread>
#include <utility>

#include "rig.hpp"

namespace strict_test {
namespace {

constexpr std::size_t kManyFrames = (std::size_t{9} << 20) + 3;

struct Invitation {
  Address address;
  std::uint64_t key;
};

void sleep_until(Node& node, const std::function<bool()>& is_done) {
  for (node.poll(); !is_done(); node.poll()) {
    node.sleep();
  }
}

// Serves a pattern until a message comes, sleeping whenever it may.
int serve(fi_ep_type type, int invitation_pipe) {
  Pages pages(kManyFrames);
  pages.fill(1);
  Node owner(type);
  const auto region = owner.expose(pages);
  const Invitation invitation{owner.listen(), fi_mr_key(region.get())};
  ok(write(invitation_pipe, &invitation, sizeof invitation));
  if (owner.is_connected_type()) {
    sleep_until(owner, [&] { return !owner.events.empty(); });
    owner.accept(owner.events.front());
  }
  ok(fi_recv(owner.endpoint.get(), nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr));
  sleep_until(owner, [&] { return !owner.finished.empty(); });
  return owner.finished.front().error;
}

TEST_CASE("Two processes that sleep on descriptors miss no wake-up") {
  const fi_ep_type type = EITHER_TYPE;
  configure("MR_MODE=prov_key REORDER=1");
  std::array<int, 2> ends{};
  REQUIRE(pipe(ends.data()) == 0);
  const int child = start_child([&] { return serve(type, ends[1]); });
  close(ends[1]);
  Invitation invitation{};
  REQUIRE(read(ends[0], &invitation, sizeof invitation) == sizeof invitation);
  close(ends[0]);

  Pages pages(kManyFrames);
  Node client(type);
  client.connect(invitation.address);
  sleep_until(client, [&] { return !client.is_connected_type() || !client.events.empty(); });
  const auto run = [&](std::uint64_t action, std::size_t size) {
    ok(post(client, {action, {{pages.pointer(), size}}, {nullptr}, {{0, size, invitation.key}}}));
    sleep_until(client, [&] { return !client.finished.empty(); });
    return std::exchange(client.finished, {}).front().error;
  };
  for (std::size_t size = 1; size < kManyFrames; size += size / 2 + 1) {
    REQUIRE(run(FI_READ, size) == 0);
    REQUIRE(run(FI_WRITE, size) == 0);
  }
  REQUIRE(run(FI_READ, kManyFrames) == 0);
  Pages expected(kManyFrames);
  expected.fill(1);
  CHECK((pages.contents() == expected.contents()));

  ok(fi_send(client.endpoint.get(), nullptr, 0, nullptr, client.peer, nullptr));
  sleep_until(client, [&] { return !client.finished.empty(); });
  CHECK(wait_for_child(child) == 0);
}

TEST_CASE("Blocking reads and registration work across threads") {
  Rig rig("", EITHER_TYPE);
  std::atomic<bool> stop = false;
  std::thread server([&] {
    for (fi_cq_data_entry entry{}; !stop;) {
      fi_cq_sread(rig.owner.queue.get(), &entry, 1, nullptr, -1);
    }
  });
  int completed = 0;
  for (int i = 0; i < 100; ++i) {
    const auto region = rig.owner.register_only(rig.theirs.pointer(), rig.theirs.size());
    fi_cq_data_entry entry{};
    if (fi_read(rig.client.endpoint.get(), rig.own.pointer(), rig.own.size(), nullptr,
                rig.client.peer, 0, fi_mr_key(region.get()), nullptr) == 0 &&
        fi_cq_sread(rig.client.queue.get(), &entry, 1, nullptr, -1) == 1) {
      ++completed;
    }
  }
  stop = true;
  fi_cq_signal(rig.owner.queue.get());
  server.join();
  CHECK(completed == 100);
  CHECK(rig.own.contents() == rig.theirs.contents());
}

TEST_CASE("An idle node may sleep") {
  Rig rig("", EITHER_TYPE);
  REQUIRE(rig.passes(rig.rma()));
  for (Node* node : {&rig.client, &rig.owner}) {
    std::array queues{&node->queue->fid, &node->event_queue->fid};
    const auto try_wait = [&] { return fi_trywait(node->fabric.get(), queues.data(), 2); };
    rig.poll_until([&] { return try_wait() == 0; });
    std::array<pollfd, 2> watched{{{-1, POLLIN, 0}, {-1, POLLIN, 0}}};
    ok(fi_control(queues[0], FI_GETWAIT, &watched[0].fd));
    ok(fi_control(queues[1], FI_GETWAIT, &watched[1].fd));
    CHECK(poll(watched.data(), watched.size(), 0) == 0);
  }
}

TEST_CASE("Connection events name the program's objects and carry its data") {
  Rig rig("", FI_EP_MSG);
  rig.client.endpoint.reset();
  const Event shutdown = rig.next_event(rig.owner);
  CHECK(shutdown.type == FI_SHUTDOWN);
  CHECK(shutdown.source == &rig.owner.endpoint->fid);
  CHECK(shutdown.source->context == &rig.owner);

  rig.client.connect(rig.owner.listen(), "0123456789abcdef");
  const Event request = rig.next_event(rig.owner);
  REQUIRE(request.type == FI_CONNREQ);
  CHECK(request.source == &rig.owner.listener->fid);
  CHECK(request.data == "0123456789abcdef");
  CHECK(post(rig.client, rig.rma()) == -FI_ENOTCONN);

  const bool accepted = GENERATE(true, false);
  if (accepted) {
    rig.owner.accept(request, "answer");
  } else {
    ok(fi_reject(rig.owner.listener.get(), request.request->handle, "answer", 6));
  }
  const Event answer = rig.next_event(rig.client);
  CHECK(answer.source == &rig.client.endpoint->fid);
  CHECK(answer.data == "answer");
  CHECK(answer.error == (accepted ? 0 : FI_ECONNREFUSED));
  CHECK((rig.run(rig.rma()) == 0) == accepted);
}

TEST_CASE("A bad key, range or right is an ordinary error") {
  Rig rig(GENERATE("", "MR_MODE=virt_addr,prov_key", "MR_MODE=raw,endpoint"), EITHER_TYPE);
  const auto before = rig.theirs.contents();
  auto region = rig.owner.expose(rig.theirs, FI_REMOTE_READ);
  Rma bad = rig.rma();
  bad.remote = {rig.client.locate(*region, rig.theirs)};
  SECTION("a closed region") { region.reset(); }
  SECTION("past the end") { ++bad.remote[0].addr; }
  SECTION("around the end of the address space") { bad.remote[0].addr = UINT64_MAX; }
  SECTION("a write to a read-only region") { bad.action = FI_WRITE; }
  CHECK(rig.complaint_about(bad).empty());
  CHECK(rig.passes(rig.rma()));
  CHECK(rig.own.contents() == before);
}

TEST_CASE("Like verbs, the verbs profile disconnects after a refused access") {
  Rig rig("PROFILE=verbs", FI_EP_MSG);
  rig.their_region.reset();
  CHECK(rig.run(rig.rma()) == FI_EIO);
  CHECK(rig.next_event(rig.owner).type == FI_SHUTDOWN);
  CHECK(rig.next_event(rig.client).type == FI_SHUTDOWN);
  CHECK(rig.run(rig.rma()) == FI_ENOTCONN);
}

TEST_CASE("Memory that goes away under an operation fails it") {
  Rig rig("HMEM=1", EITHER_TYPE, kManyFrames, GENERATE(Pages::Kind::host, Pages::Kind::device));
  ok(post(rig.client, rig.rma(GENERATE(FI_READ, FI_WRITE))));
  rig.owner.poll();
  SECTION("the local region") { rig.own_region.reset(); }
  SECTION("the remote region") { rig.their_region.reset(); }
  CHECK(rig.next_finished(rig.client).error == FI_EACCES);
}

TEST_CASE("Inaccessible memory gives an error, not a crash") {
  Rig rig("", EITHER_TYPE);
  mprotect(GENERATE(true, false) ? rig.own.pointer() : rig.theirs.pointer(), 4096, PROT_NONE);
  CHECK(rig.run(rig.rma()) == FI_EFAULT);
}

TEST_CASE("Closing an endpoint discards its operations") {
  Rig rig("MR_MODE=local,endpoint CONTEXT=context2 CQ_SIZE=1", EITHER_TYPE);
  const auto before = rig.own.contents();
  const Rma read = rig.rma();
  ok(post(rig.client, read));
  rig.own_region.reset();
  rig.client.endpoint.reset();
  if (rig.client.is_connected_type()) {
    rig.their_region.reset();
    CHECK(rig.next_event(rig.owner).type == FI_SHUTDOWN);
    rig.client.connect(rig.owner.listen());
    rig.owner.accept(rig.next_event(rig.owner));
    REQUIRE(rig.next_event(rig.client).type == FI_CONNECTED);
    rig.their_region = rig.owner.expose(rig.theirs);
    rig.target = rig.client.locate(*rig.their_region, rig.theirs);
  } else {
    rig.client.endpoint = rig.client.open_endpoint(*rig.client.info);
  }
  rig.own_region = rig.client.expose(rig.own);
  Rma write = rig.rma(FI_WRITE);
  write.context = read.context;
  CHECK(rig.passes(write));
  CHECK(rig.client.finished.empty());
  CHECK(rig.own.contents() == before);
}

TEST_CASE("Endpoints share a queue, and closing one spares the others") {
  Rig rig("CONTEXT=context FAIL_RMA_NTH=1", EITHER_TYPE);
  Owned<fid_ep> first = std::move(rig.client.endpoint);
  const Owned<fid_ep> first_at_owner = std::move(rig.owner.endpoint);
  if (rig.client.is_connected_type()) {
    rig.client.connect(rig.owner.listen());
    rig.owner.accept(rig.next_event(rig.owner));
    REQUIRE(rig.next_event(rig.client).type == FI_CONNECTED);
  } else {
    rig.client.endpoint = rig.client.open_endpoint(*rig.client.info);
  }
  // The injected failure leaves a completion of the first endpoint unread in the queue.
  ok(fi_read(first.get(), rig.own.pointer(), 1, nullptr, rig.client.peer, 0, rig.target.key,
             &rig.contexts.emplace_back()));
  const Rma read = rig.rma();
  ok(post(rig.client, read));
  first.reset();
  const Finished finished = rig.next_finished(rig.client);
  CHECK(finished.context == read.context);
  CHECK(finished.error == 0);
  CHECK(rig.own.contents() == rig.theirs.contents());
}

TEST_CASE("Operations fail when the peer goes") {
  Rig rig("", EITHER_TYPE);
  if (GENERATE(true, false)) {
    REQUIRE(rig.passes(rig.rma()));
  }
  ok(post(rig.client, rig.rma()));
  rig.owner.endpoint.reset();
  CHECK(rig.next_finished(rig.client).error != 0);
  CHECK(rig.run(rig.rma()) != 0);
}

TEST_CASE("Messages") {
  Rig rig("MR_MODE=local CONTEXT=context", EITHER_TYPE, 200'000);
  rig.own.fill(2);
  fi_context receive_context{};
  fi_context send_context{};
  const auto receive = [&](std::size_t size) {
    ok(fi_recv(rig.owner.endpoint.get(), rig.theirs.pointer(), size,
               fi_mr_desc(rig.their_region.get()), FI_ADDR_UNSPEC, &receive_context));
  };
  const auto send = [&] {
    ok(fi_send(rig.client.endpoint.get(), rig.own.pointer(), rig.own.size(),
               fi_mr_desc(rig.own_region.get()), rig.client.peer, &send_context));
    CHECK(rig.next_finished(rig.client).context == &send_context);
  };
  int error = 0;
  SECTION("expected") {
    receive(rig.own.size());
    send();
  }
  SECTION("unexpected") {
    send();
    receive(rig.own.size());
  }
  SECTION("truncated") {
    receive(10);
    send();
    error = FI_ETRUNC;
  }
  SECTION("cancelled") {
    receive(10);
    ok(fi_cancel(&rig.owner.endpoint->fid, &receive_context));
    error = FI_ECANCELED;
  }
  const Finished arrival = rig.next_finished(rig.owner);
  CHECK(arrival.context == &receive_context);
  CHECK(arrival.error == error);
  CHECK((rig.theirs.contents() == rig.own.contents()) == (error == 0));
}

}  // namespace
}  // namespace strict_test

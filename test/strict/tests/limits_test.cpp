// The rules beside mr_mode: contexts, limits, CQ data and delivery.
#include <algorithm>

#include "rig.hpp"

namespace strict_test {
namespace {

const std::string kWritesStayLate = " WRITE_DELAY_MS=3600000";

TEST_CASE("FI_CONTEXT and FI_CONTEXT2") {
  const bool is_large = GENERATE(false, true);
  const std::string rule = is_large ? "FI_CONTEXT2" : "FI_CONTEXT";
  Rig rig(is_large ? "CONTEXT=context2" : "CONTEXT=context", EITHER_TYPE);
  Rma read = rig.rma();
  REQUIRE(rig.passes(read));

  SECTION("reused after its completion") { CHECK(rig.passes(read)); }
  SECTION("missing") {
    read.context = reinterpret_cast<void*>(GENERATE(0UL, 1000UL));
    check_breach(rig.complaint_about(read), rule, "missing");
  }
  SECTION("reused in flight") {
    ok(post(rig.client, read));
    check_breach(rig.complaint_about(read), rule, "reused");
  }
  SECTION("overwritten in flight") {
    ok(post(rig.client, read));
    static_cast<fi_context2*>(read.context)->internal[is_large ? 7 : 3] = nullptr;
    check_breach(stderr_of([&] { CHECK(rig.next_finished(rig.client).error == FI_EINVAL); }), rule,
                 "overwritten");
  }
  SECTION("neighbouring fi_context structures") {
    std::array<fi_context, 3> small{};
    read.context = small.data();
    ok(post(rig.client, read));
    read.context = &small[1];
    const std::string text = stderr_of([&] { post(rig.client, read); });
    if (is_large) {
      check_breach(text, rule, "overlaps");
    } else {
      CHECK(text.empty());
    }
  }
}

TEST_CASE("Without a context mode, any value serves as a context") {
  Rig rig("", EITHER_TYPE);
  Rma read = rig.rma();
  read.context = nullptr;
  ok(post(rig.client, read));
  CHECK(rig.passes(read));
}

TEST_CASE("max_msg_size") {
  Rig rig("MAX_MSG_SIZE=1k", EITHER_TYPE);
  Rma operation = rig.rma(GENERATE(FI_READ, FI_WRITE));
  operation.local[0].iov_len = operation.remote[0].len = 1024;
  CHECK(rig.passes(operation));
  operation.local[0].iov_len = operation.remote[0].len = 1025;
  check_breach(rig.complaint_about(operation), "max_msg_size", "1025 bytes");
}

TEST_CASE("Segment limits") {
  Rig rig("IOV_LIMIT=2 RMA_IOV_LIMIT=2", EITHER_TYPE, 8);
  Rma read = rig.rma();
  read.local = {{rig.own.pointer(), 3}, {rig.own.pointer() + 3, 5}};
  read.descriptors.resize(3);
  read.remote = {{6, 2, rig.target.key}, {0, 6, rig.target.key}};
  REQUIRE(rig.passes(read));
  auto expected = rig.theirs.contents();
  std::rotate(expected.begin(), expected.begin() + 6, expected.end());
  CHECK(rig.own.contents() == expected);

  SECTION("local") {
    read.local.push_back({});
    check_breach(rig.complaint_about(read), "iov_limit", "3 local segments");
  }
  SECTION("remote") {
    read.remote.push_back({});
    check_breach(rig.complaint_about(read), "rma_iov_limit", "3 remote segments");
  }
  SECTION("unequal sizes") {
    read.remote.pop_back();
    check_breach(rig.complaint_about(read), "fi_msg_rma", "8 bytes");
  }
  SECTION("of a region") {
    fid_mr* region = nullptr;
    check_breach(stderr_of([&] {
                   CHECK(fi_mr_regv(rig.client.domain.get(), read.local.data(), 2, FI_READ, 0, 1, 0,
                                    &region, nullptr) == -FI_EINVAL);
                 }),
                 "mr_iov_limit", "2 ranges");
  }
}

TEST_CASE("inject_size") {
  Rig rig("MR_MODE=local", EITHER_TYPE);
  const auto inject = [&](std::size_t size) {
    return fi_inject_write(rig.client.endpoint.get(), rig.own.pointer(), size, rig.client.peer, 0,
                           rig.target.key);
  };
  const std::size_t limit = rig.client.info->tx_attr->inject_size;
  check_breach(stderr_of([&] { CHECK(inject(limit + 1) < 0); }), "inject_size", "the limit is");

  auto expected = rig.theirs.contents();
  std::fill_n(expected.begin(), limit, 0);
  REQUIRE(inject(limit) == 0);
  rig.own.fill(2);
  REQUIRE(rig.passes(rig.rma()));
  CHECK(rig.own.contents() == expected);
}

TEST_CASE("Connection data has a limit") {
  configure("PROFILE=verbs");
  Node client(FI_EP_MSG);
  Node owner(FI_EP_MSG);
  CHECK_NOTHROW(client.connect(owner.listen(), std::string(55, 'x')));
  check_breach(
      stderr_of([&] { CHECK_THROWS(client.connect(owner.listen(), std::string(56, 'x'))); }),
      "FI_OPT_CM_DATA_SIZE", "56 bytes");
}

TEST_CASE("A full transmit queue says FI_EAGAIN until a completion is read") {
  Rig rig("TX_SIZE=2", EITHER_TYPE);
  ok(post(rig.client, rig.rma()));
  ok(post(rig.client, rig.rma()));
  CHECK(post(rig.client, rig.rma()) == -FI_EAGAIN);
  CHECK(rig.next_finished(rig.client).error == 0);
  CHECK(post(rig.client, rig.rma()) == 0);
}

TEST_CASE("CQ size") {
  Rig rig("CQ_SIZE=2", EITHER_TYPE);

  SECTION("transmits") {
    ok(post(rig.client, rig.rma()));
    ok(post(rig.client, rig.rma()));
    check_breach(rig.complaint_about(rig.rma()), "CQ size", "overrun");
    CHECK(rig.next_finished(rig.client).error == 0);
    CHECK(post(rig.client, rig.rma()) == 0);
  }
  SECTION("receives") {
    for (int i = 0; i < 3; ++i) {
      ok(fi_send(rig.client.endpoint.get(), nullptr, 0, nullptr, rig.client.peer, nullptr));
      REQUIRE(rig.next_finished(rig.client).error == 0);
    }
    const auto receive = [&] {
      ok(fi_recv(rig.owner.endpoint.get(), nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr));
    };
    CHECK((stderr_of(receive) + stderr_of(receive)).empty());
    check_breach(stderr_of(receive), "CQ size", "overrun");
  }
  SECTION("a larger queue cannot be opened") {
    fi_cq_attr attributes{};
    attributes.size = 3;
    fid_cq* queue = nullptr;
    const std::string text = stderr_of([&] {
      CHECK(fi_cq_open(rig.client.domain.get(), &attributes, &queue, nullptr) == -FI_EINVAL);
    });
    CHECK(text.find("FI_STRICT_CQ_SIZE is 2") != std::string::npos);
  }
}

TEST_CASE("FI_RX_CQ_DATA") {
  const bool demanded = GENERATE(true, false);
  Rig rig(demanded ? "RX_CQ_DATA=1" : "", EITHER_TYPE);
  Rma write = rig.rma(FI_WRITE);
  write.flags |= FI_REMOTE_CQ_DATA;
  write.data = 77;
  void* receive = nullptr;
  if (demanded) {
    check_breach(rig.complaint_about(write), "FI_RX_CQ_DATA", "no receive");
    receive = &rig.contexts.emplace_back();
    ok(fi_recv(rig.owner.endpoint.get(), nullptr, 0, nullptr, FI_ADDR_UNSPEC, receive));
  }
  REQUIRE(rig.passes(write));
  const Finished arrival = rig.next_finished(rig.owner);
  CHECK(arrival.context == receive);
  CHECK(arrival.data == 77);
  CHECK((arrival.flags & FI_REMOTE_CQ_DATA) != 0);
  CHECK(rig.theirs.contents() == rig.own.contents());
}

TEST_CASE("cq_data_size") {
  Rig rig("PROFILE=verbs", FI_EP_MSG);
  ok(fi_recv(rig.owner.endpoint.get(), nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr));
  Rma write = rig.rma(FI_WRITE);
  write.flags |= FI_REMOTE_CQ_DATA;
  write.data = UINT32_MAX;
  CHECK(rig.passes(write));
  ++write.data;
  check_breach(rig.complaint_about(write), "cq_data_size", "8 bytes");
}

TEST_CASE("FI_DELIVERY_COMPLETE makes a write visible, where it is offered") {
  const bool offered = GENERATE(true, false);
  Rig rig((offered ? "" : "DELIVERY_COMPLETE=0") + kWritesStayLate, EITHER_TYPE);
  Rma write = rig.rma(FI_WRITE);
  write.flags |= FI_DELIVERY_COMPLETE;
  if (offered) {
    REQUIRE(rig.passes(write));
    CHECK(rig.theirs.contents() == rig.own.contents());
  } else {
    check_breach(rig.complaint_about(write), "FI_DELIVERY_COMPLETE", "not offered");
  }
}

TEST_CASE("Any other write completes before it is visible") {
  Rig rig("DELIVERY_COMPLETE=0" + kWritesStayLate, EITHER_TYPE);
  const auto before = rig.theirs.contents();
  const auto written = rig.own.contents();
  REQUIRE(rig.passes(rig.rma(FI_WRITE)));
  CHECK(rig.theirs.contents() == before);

  SECTION("a later read lands it") { REQUIRE(rig.passes(rig.rma(FI_READ))); }
  SECTION("closing the region lands it") { rig.their_region.reset(); }
  SECTION("closing the owner's endpoint lands it") { rig.owner.endpoint.reset(); }
  CHECK(rig.theirs.contents() == written);
}

TEST_CASE("A read does not land a write where read-after-write is not ordered") {
  Rig rig("PROFILE=cxi" + kWritesStayLate, FI_EP_RDM);
  const auto before = rig.theirs.contents();
  REQUIRE(rig.passes(rig.rma(FI_WRITE)));
  REQUIRE(rig.passes(rig.rma(FI_READ)));
  CHECK(rig.own.contents() == before);
}

TEST_CASE("A late write lands in the end, and wakes its sleeping owner to do so") {
  Rig rig("WRITE_DELAY_MS=20", EITHER_TYPE);
  REQUIRE(rig.passes(rig.rma(FI_WRITE)));
  while (rig.theirs.contents() != rig.own.contents()) {
    REQUIRE_NOTHROW(rig.owner.sleep());
    rig.owner.poll();
  }
}

}  // namespace
}  // namespace strict_test

// For each mr_mode bit, a program that breaks its rule is caught and its obeying twin passes.
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>

#include "rig.hpp"

namespace strict_test {
namespace {

constexpr auto kDevice = Pages::Kind::device;

std::string complaint_about_registering(Node& node, const Pages& pages, fi_hmem_iface iface) {
  return stderr_of(
      [&] { CHECK(!node.register_only(pages.pointer(), pages.size(), kAllAccess, iface)); });
}

std::string complaint_about_call(const std::function<int()>& call) {
  return stderr_of([&] { CHECK(call() < 0); });
}

TEST_CASE("An obeying program moves its bytes under all 128 combinations") {
  const int bits = GENERATE(range(0, 128));
  const fi_ep_type type = EITHER_TYPE;
  CAPTURE(bits, type);
  Rig rig("CONTEXT=context2 MR_MODE=" + std::to_string(bits), type, 4096,
          bits >= 64 ? kDevice : Pages::Kind::host);
  rig.own.fill(2);
  const auto written = rig.own.contents();
  REQUIRE(rig.passes(rig.rma(FI_WRITE)));
  rig.own.fill(3);
  REQUIRE(rig.passes(rig.rma(FI_READ)));
  CHECK(rig.theirs.contents() == written);
  CHECK(rig.own.contents() == written);
}

TEST_CASE("FI_MR_LOCAL") {
  Rig rig("MR_MODE=local", EITHER_TYPE);
  Rma read = rig.rma();
  REQUIRE(rig.passes(read));

  SECTION("no descriptor") {
    read.descriptors = {nullptr};
    check_breach(rig.complaint_about(read), "FI_MR_LOCAL", "without a descriptor");
  }
  SECTION("the region in place of its descriptor") {
    read.descriptors = {rig.own_region.get()};
    check_breach(rig.complaint_about(read), "FI_MR_LOCAL", "did not come from fi_mr_desc");
  }
  SECTION("a closed region") {
    rig.own_region.reset();
    rig.own_region = rig.client.expose(rig.own);
    check_breach(rig.complaint_about(read), "FI_MR_LOCAL", "closed region");
  }
  SECTION("another domain's region") {
    const auto foreign = rig.owner.expose(rig.own);
    read.descriptors = {fi_mr_desc(foreign.get())};
    check_breach(rig.complaint_about(read), "FI_MR_LOCAL", "another domain");
  }
  SECTION("a region one byte short") {
    const auto shorter = rig.client.register_only(rig.own.pointer(), rig.own.size() - 1);
    read.descriptors = {fi_mr_desc(shorter.get())};
    check_breach(rig.complaint_about(read), "FI_MR_LOCAL", "does not cover");
  }
  SECTION("a region without the access") {
    rig.own_region = rig.client.expose(rig.own, FI_WRITE);
    check_breach(rig.complaint_about(rig.rma(FI_READ)), "FI_MR_LOCAL", "lacks FI_READ");
    CHECK(rig.passes(rig.rma(FI_WRITE)));
  }
}

TEST_CASE("Without FI_MR_LOCAL a descriptor is optional, but must be valid") {
  Rig rig("", EITHER_TYPE);
  Rma read = rig.rma();
  rig.own_region.reset();
  check_breach(rig.complaint_about(read), "fi_mr_desc", "closed region");
  read.descriptors = {nullptr};
  CHECK(rig.passes(read));
}

TEST_CASE("FI_MR_VIRT_ADDR") {
  const bool demanded = GENERATE(true, false);
  Rig rig(demanded ? "MR_MODE=virt_addr" : "", EITHER_TYPE);
  Rma operation = rig.rma(GENERATE(FI_READ, FI_WRITE));
  REQUIRE(rig.passes(operation));
  operation.remote[0].addr = demanded ? 0 : reinterpret_cast<std::uintptr_t>(rig.theirs.pointer());
  check_breach(rig.complaint_about(operation), "FI_MR_VIRT_ADDR",
               demanded ? "where an address is due" : "where an offset is due");
}

TEST_CASE("FI_MR_ALLOCATED") {
  const bool demanded = GENERATE(true, false);
  configure(demanded ? "MR_MODE=allocated" : "");
  Node node(FI_EP_MSG);
  constexpr std::size_t kPiece = 1 << 16;
  const Pages pages(3 * kPiece);
  CHECK(node.register_only(pages.pointer(), pages.size()));

  munmap(pages.pointer() + kPiece, kPiece);
  if (demanded) {
    check_breach(complaint_about_registering(node, pages, FI_HMEM_SYSTEM), "FI_MR_ALLOCATED",
                 "not all mapped");
  } else {
    CHECK(node.register_only(pages.pointer(), pages.size()));
  }
}

TEST_CASE("FI_MR_PROV_KEY") {
  const std::string size = GENERATE("4", "8");
  Rig rig("MR_MODE=prov_key KEY_SIZE=" + size, EITHER_TYPE);
  Rma read = rig.rma();
  REQUIRE(rig.passes(read));
  CHECK((rig.target.key > UINT32_MAX) == (size == "8"));

  read.remote[0].key = rig.owner.next_key - 1;
  check_breach(rig.complaint_about(read), "FI_MR_PROV_KEY", "requested key");
  read.remote[0].key = size == "8" ? rig.target.key & UINT32_MAX : rig.target.key | 1ULL << 32U;
  check_breach(rig.complaint_about(read), "mr_key_size", "4 bytes");
}

TEST_CASE("A requested key must fit and be unique") {
  configure("KEY_SIZE=4");
  Node node(FI_EP_MSG);
  const Pages pages(4096);
  node.next_key = UINT32_MAX;
  const auto largest = node.expose(pages);
  CHECK(fi_mr_key(largest.get()) == UINT32_MAX);
  check_breach(complaint_about_registering(node, pages, FI_HMEM_SYSTEM), "mr_key_size", "4 bytes");

  fid_mr* twin = nullptr;
  CHECK(fi_mr_reg(node.domain.get(), pages.pointer(), 1, kAllAccess, 0, UINT32_MAX, 0, &twin,
                  nullptr) == -FI_ENOKEY);
}

TEST_CASE("FI_MR_ENDPOINT") {
  Rig rig("MR_MODE=endpoint", EITHER_TYPE);
  const bool is_local = GENERATE(true, false);
  Node& node = is_local ? rig.client : rig.owner;
  const auto other_endpoint = node.open_endpoint(*node.info);
  const auto region = node.register_only((is_local ? rig.own : rig.theirs).pointer(), 4096);
  Rma read = rig.rma();
  if (is_local) {
    read.descriptors = {fi_mr_desc(region.get())};
  } else {
    read.remote[0].key = fi_mr_key(region.get());
  }

  SECTION("not bound") {
    check_breach(rig.complaint_about(read), "FI_MR_ENDPOINT", "not bound");
    check_breach(complaint_about_call([&] { return fi_mr_enable(region.get()); }), "FI_MR_ENDPOINT",
                 "before fi_mr_bind");
  }
  SECTION("not enabled") {
    ok(fi_mr_bind(region.get(), &node.endpoint->fid, 0));
    check_breach(rig.complaint_about(read), "FI_MR_ENDPOINT", "not enabled");
    ok(fi_mr_enable(region.get()));
    CHECK(rig.passes(read));
  }
  SECTION("bound to another endpoint") {
    ok(fi_mr_bind(region.get(), &other_endpoint->fid, 0));
    ok(fi_mr_enable(region.get()));
    check_breach(rig.complaint_about(read), "FI_MR_ENDPOINT", "another endpoint");
  }
  SECTION("the endpoint closed first") {
    check_breach(complaint_about_call([&] { return fi_close(&node.endpoint->fid); }),
                 "FI_MR_ENDPOINT", "closed before the regions");
    (is_local ? rig.own_region : rig.their_region).reset();
    CHECK(fi_close(&node.endpoint.release()->fid) == 0);
  }
}

TEST_CASE("FI_MR_ENDPOINT withholds a provider's key until the region is enabled") {
  Rig rig("PROFILE=cxi", FI_EP_RDM);
  const auto region = rig.owner.register_only(rig.theirs.pointer(), rig.theirs.size());
  Rma read = rig.rma();
  read.remote[0].key = fi_mr_key(region.get());
  ok(fi_mr_bind(region.get(), &rig.owner.endpoint->fid, 0));
  ok(fi_mr_enable(region.get()));
  check_breach(rig.complaint_about(read), "FI_MR_ENDPOINT", "before fi_mr_enable");
  read.remote[0].key = fi_mr_key(region.get());
  CHECK(rig.passes(read));
}

TEST_CASE("FI_MR_RAW") {
  const std::size_t key_size = GENERATE(4U, 8U, 24U);
  Rig rig("MR_MODE=raw KEY_SIZE=" + std::to_string(key_size), EITHER_TYPE);
  fid_domain* domain = rig.client.domain.get();
  Rma read = rig.rma();
  REQUIRE(rig.passes(read));

  SECTION("fi_mr_key") {
    read.remote[0].key = fi_mr_key(rig.their_region.get());
    check_breach(rig.complaint_about(read), "FI_MR_RAW", "came from fi_mr_key");
  }
  SECTION("a key that was never mapped") {
    read.remote[0].key = rig.owner.next_key - 1;
    check_breach(rig.complaint_about(read), "FI_MR_RAW", "not mapped");
  }
  SECTION("a key since unmapped") {
    ok(fi_mr_unmap_key(domain, rig.target.key));
    rig.client.mapped_keys.clear();
    check_breach(rig.complaint_about(read), "FI_MR_RAW", "not mapped");
    check_breach(complaint_about_call([&] { return fi_mr_unmap_key(domain, rig.target.key); }),
                 "FI_MR_RAW", "fi_mr_unmap_key");
  }
  SECTION("a raw key cut short") {
    std::array<std::uint8_t, 24> raw{};
    std::uint64_t base = 0;
    std::uint64_t key = 0;
    std::size_t size = 1;
    CHECK(fi_mr_raw_attr(rig.their_region.get(), &base, raw.data(), &size, 0) == -FI_ETOOSMALL);
    REQUIRE(size == key_size);
    ok(fi_mr_raw_attr(rig.their_region.get(), &base, raw.data(), &size, 0));
    const auto map = [&] { return fi_mr_map_raw(domain, base, raw.data(), size, &key, 0); };
    if (key_size > 8) {
      raw.back() = 0;
      check_breach(complaint_about_call(map), "FI_MR_RAW", "never gave");
    }
    --size;
    check_breach(complaint_about_call(map), "FI_MR_RAW", "a raw key has");
  }
  SECTION("the domain closed with a key mapped") {
    rig.own_region.reset();
    rig.client.endpoint.reset();
    rig.client.addresses.reset();
    rig.client.queue.reset();
    check_breach(complaint_about_call([&] { return fi_close(&domain->fid); }), "FI_MR_RAW",
                 "before fi_mr_unmap_key");
  }
}

TEST_CASE("FI_MR_HMEM") {
  Rig rig("MR_MODE=hmem", EITHER_TYPE, 4096, kDevice);
  Rma read = rig.rma();
  REQUIRE(rig.passes(read));

  SECTION("device memory without a descriptor") {
    read.descriptors = {nullptr};
    check_breach(rig.complaint_about(read), "FI_MR_HMEM", "without a descriptor");
  }
  SECTION("device memory injected") {
    check_breach(complaint_about_call([&] {
                   return fi_inject(rig.client.endpoint.get(), rig.own.pointer(), 8,
                                    rig.client.peer);
                 }),
                 "FI_MR_HMEM", "inject");
  }
  SECTION("device memory registered as host memory") {
    check_breach(complaint_about_registering(rig.client, rig.own, FI_HMEM_SYSTEM), "FI_MR_HMEM",
                 "registered as host memory");
  }
  SECTION("host memory registered as device memory") {
    check_breach(complaint_about_registering(rig.client, Pages(4096), FI_HMEM_CUDA), "FI_MR_HMEM",
                 "registered as device memory");
  }
  SECTION("another kind of device is an ordinary error") {
    const Pages foreign(4096);
    mprotect(foreign.pointer(), foreign.size(), PROT_NONE);
    CHECK(complaint_about_registering(rig.client, foreign, FI_HMEM_CUDA).empty());
  }
}

TEST_CASE("Device memory needs the FI_HMEM capability") {
  const bool capable = GENERATE(true, false);
  Rig rig(capable ? "HMEM=1" : "", EITHER_TYPE);
  const Pages device(4096, kDevice);
  Rma read = rig.rma();
  read.local[0].iov_base = device.pointer();
  read.descriptors = {nullptr};
  if (capable) {
    CHECK(rig.passes(read));
    CHECK(device.contents() == rig.theirs.contents());
  } else {
    check_breach(rig.complaint_about(read), "FI_HMEM", "passed as host memory");
    check_breach(complaint_about_registering(rig.client, device, FI_HMEM_CUDA), "FI_HMEM",
                 "without the FI_HMEM capability");
  }
}

TEST_CASE("A device region may start and end anywhere in its allocation") {
  Rig rig("MR_MODE=hmem", FI_EP_MSG, 12288, kDevice);
  const auto part =
      rig.owner.register_only(rig.theirs.pointer() + 4099, 5000, FI_REMOTE_READ, FI_HMEM_CUDA);
  Rma read = rig.rma();
  read.local[0].iov_len = 4999;
  read.remote[0] = {1, 4999, fi_mr_key(part.get())};
  REQUIRE(rig.passes(read));
  const auto source = rig.theirs.contents();
  std::vector<std::uint8_t> expected(source.begin() + 4100, source.begin() + 9099);
  expected.resize(source.size());
  CHECK(rig.own.contents() == expected);
}

TEST_CASE("A breach aborts by default") {
  int status = 0;
  const std::string text = stderr_of([&] {
    status = wait_for_child(start_child([] {
      const rlimit no_core{};
      setrlimit(RLIMIT_CORE, &no_core);
      Rig rig("MR_MODE=virt_addr ON_BREACH=", FI_EP_MSG);
      Rma read = rig.rma();
      read.remote[0].addr = 0;
      return rig.run(read);
    }));
  });
  CHECK((WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT));
  check_breach(text, "FI_MR_VIRT_ADDR", "where an address is due");
}

}  // namespace
}  // namespace strict_test

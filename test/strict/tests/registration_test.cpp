// Device memory as real NICs register it: dma-bufs, fences, and the faults of cxi.
#include <unistd.h>

#include "rig.hpp"

namespace strict_test {
namespace {

constexpr std::size_t kAllocation = 64 << 10;
constexpr std::size_t kInterior = 3 * 4096 + 100;
constexpr std::size_t kPart = 5000;

/// Registers and enables kPart bytes at kInterior, by address or, if `file` is one, by dma-buf.
int register_part(Node& node, const Pages& pages, int file, Owned<fid_mr>& region) {
  const struct {
    int file;
    std::uint64_t offset;
    std::size_t size;
    void* base;
  } dmabuf{file, kInterior, kPart, pages.pointer()};
  const iovec range{pages.pointer() + kInterior, kPart};
  fi_mr_attr attributes{};
  attributes.mr_iov = file < 0 ? &range : reinterpret_cast<const iovec*>(&dmabuf);
  attributes.iov_count = 1;
  attributes.access = kAllAccess;
  attributes.iface = FI_HMEM_CUDA;
  fid_mr* opened = nullptr;
  const int result =
      fi_mr_regattr(node.domain.get(), &attributes, file < 0 ? 0 : std::uint64_t{1} << 40, &opened);
  region.reset(opened);
  if (result == 0 && node.demands(FI_MR_ENDPOINT)) {
    ok(fi_mr_bind(opened, &node.endpoint->fid, 0));
    ok(fi_mr_enable(opened));
  }
  return result;
}

/// Reads the owner's registered part into the client's memory at `offset`.
Rma read_of_part(Rig& rig, fid_mr& region, std::size_t offset) {
  Rma read = rig.rma();
  read.local = {{rig.own.pointer() + offset, kPart}};
  const std::uint64_t address =
      rig.owner.demands(FI_MR_VIRT_ADDR) ? rig.target.addr + kInterior : 0;
  read.remote = {{address, kPart, fi_mr_key(&region)}};
  return read;
}

std::vector<std::uint8_t> part_of(const Pages& pages, std::size_t offset) {
  const auto all = pages.contents();
  const auto part = std::span(all).subspan(offset, kPart);
  return {part.begin(), part.end()};
}

TEST_CASE("A dma-buf is mapped at its offset, and its descriptor stays the caller's") {
  Rig rig(GENERATE("PROFILE=verbs", "PROFILE=efa", "PROFILE=cxi DMABUF=on"), FI_EP_UNSPEC,
          kAllocation, Pages::Kind::device);
  const std::uint64_t dmabufs = counted("dmabuf_registrations");
  const std::uint64_t devices = counted("device_registrations");
  const int file = dup(rig.theirs.file());
  Owned<fid_mr> region;
  REQUIRE(register_part(rig.owner, rig.theirs, file, region) == 0);
  CHECK(close(file) == 0);
  CHECK(counted("dmabuf_registrations") == dmabufs + 1);
  CHECK(counted("device_registrations") == devices + 1);
  CHECK(rig.passes(read_of_part(rig, *region, 0)));
  CHECK(part_of(rig.own, 0) == part_of(rig.theirs, kInterior));
  CHECK(register_part(rig.owner, rig.theirs, file, region) == -FI_EBADF);
  const Pages small(4096, Pages::Kind::device);
  CHECK(register_part(rig.owner, rig.theirs, small.file(), region) == -FI_EINVAL);
}

TEST_CASE("A dma-buf can be refused, or misread as cxi once did") {
  const bool misread = GENERATE(true, false);
  Rig rig(misread ? "PROFILE=cxi DMABUF=misread" : "PROFILE=cxi DMABUF=off", FI_EP_RDM, kAllocation,
          Pages::Kind::device);
  Owned<fid_mr> region;
  REQUIRE(register_part(rig.owner, rig.theirs, rig.theirs.file(), region) ==
          (misread ? 0 : -FI_ENOSYS));
  if (misread) {
    Rma access = read_of_part(rig, *region, 0);
    access.action = GENERATE(FI_READ, FI_WRITE);
    CHECK(rig.run(access) == FI_EIO);
  }
}

TEST_CASE("A read lands the late writes to its own kind of memory only") {
  const bool to_device = GENERATE(true, false);
  Rig rig("PROFILE=verbs WRITE_DELAY_MS=60000", FI_EP_MSG, 4096,
          to_device ? Pages::Kind::device : Pages::Kind::host);
  const Pages other(4096, to_device ? Pages::Kind::host : Pages::Kind::device);
  const auto other_region = rig.owner.expose(other);
  const auto before = rig.theirs.contents();
  REQUIRE(rig.passes(rig.rma(FI_WRITE)));
  Rma fence = rig.rma();
  fence.remote = {rig.client.locate(*other_region, other)};
  REQUIRE(rig.passes(fence));
  CHECK(rig.theirs.contents() == before);
  REQUIRE(rig.passes(rig.rma()));
  CHECK(rig.theirs.contents() == other.contents());
}

// Reads from one interior pointer to another, and checks where the bytes came from and went.
void check_interior_read(const std::string& settings, bool misplaced) {
  constexpr std::size_t kDestination = 8 * 4096 + 7;
  Rig rig("PROFILE=cxi " + settings, FI_EP_RDM, kAllocation, Pages::Kind::device);
  Owned<fid_mr> region;
  REQUIRE(register_part(rig.owner, rig.theirs, -1, region) == 0);
  REQUIRE(rig.passes(read_of_part(rig, *region, kDestination)));
  CHECK(part_of(rig.own, misplaced ? kDestination % 4096 : kDestination) ==
        part_of(rig.theirs, misplaced ? kInterior % 4096 : kInterior));
}

TEST_CASE("misplaced", "[.]") {
  check_interior_read("CXI_UNCACHED_BUG=1", true);
  check_interior_read("", false);
}

TEST_CASE("well placed", "[.]") { check_interior_read("CXI_UNCACHED_BUG=1", false); }

TEST_CASE("Without its cache, cxi takes device memory from the start of the allocation") {
  check_alone("misplaced", "FI_MR_CUDA_CACHE_MONITOR_ENABLED=0");
  check_alone("misplaced", "FI_MR_CACHE_MAX_COUNT=0");
  check_alone("well placed", "FI_MR_CACHE_MAX_COUNT=0 FI_HMEM_CUDA_USE_DMABUF=0");
  check_alone("well placed", "");
}

TEST_CASE("The key cache keeps a closed region open, unless the domain turns it off") {
  constexpr int kSetMatchEvents = -(0xccc << 16) + 3;
  Rig rig("PROFILE=cxi KEY_CACHE=1", FI_EP_RDM);
  const bool turned_off = GENERATE(true, false);
  const std::uint64_t controls = counted("cxi_controls");
  bool value = !turned_off;
  for (const int command : {kSetMatchEvents, kSetMatchEvents + 2, kSetMatchEvents + 4}) {
    CHECK(fi_control(&rig.owner.domain->fid, command, &value) == 0);
  }
  CHECK(counted("cxi_controls") == controls + 3);
  rig.their_region.reset();
  CHECK(rig.run(rig.rma()) == (turned_off ? FI_EIO : 0));
  CHECK((rig.own.contents() == rig.theirs.contents()) == !turned_off);

  configure("PROFILE=efa");
  CHECK(fi_control(&Node(FI_EP_RDM).domain->fid, kSetMatchEvents, &value) == -FI_ENOSYS);
}

}  // namespace
}  // namespace strict_test

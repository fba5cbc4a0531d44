// The limit on endpoints, and one endpoint with many peers.
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "rig.hpp"

namespace strict_test {
namespace {

std::size_t resident_bytes() {
  std::size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
}

std::ptrdiff_t open_files() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

TEST_CASE("A NIC enables only so many endpoints at a time") {
  configure("EP_CNT=2 NICS=small,other");
  Node first(FI_EP_RDM);
  auto second = std::make_unique<Node>(FI_EP_RDM);
  CHECK(first.info->domain_attr->ep_cnt == 2);
  CHECK_THROWS_WITH(first.open_endpoint(*first.info), fi_strerror(FI_ENOMEM));
  CHECK_NOTHROW(Node(FI_EP_RDM, "other"));
  second.reset();
  CHECK_NOTHROW(first.open_endpoint(*first.info));
  CHECK(counted("most_endpoints", "small") == 2);
}

TEST_CASE("One endpoint serves 1,024 peers, of which one is silent") {
  constexpr std::size_t kPeers = 1024;
  rlimit files{};
  ok(getrlimit(RLIMIT_NOFILE, &files));
  files.rlim_cur = files.rlim_max;
  ok(setrlimit(RLIMIT_NOFILE, &files));
  Rig rig(std::string(kTwoNics) + ",mute SILENT_NICS=mute", FI_EP_RDM);
  Node mute(FI_EP_RDM, "mute");

  std::vector<Owned<fid_ep>> endpoints;
  std::vector<char> names;
  const std::size_t name_size = rig.owner.info->src_addrlen;
  for (std::size_t i = 0; i < kPeers; ++i) {
    Node& node = i == 0 ? mute : rig.owner;
    endpoints.push_back(std::exchange(node.endpoint, node.open_endpoint(*node.info)));
    std::size_t size = name_size;
    names.resize(names.size() + size);
    ok(fi_getname(&endpoints.back()->fid, &names[i * name_size], &size));
  }
  std::vector<fi_addr_t> peers(kPeers);
  REQUIRE(fi_av_insert(rig.client.addresses.get(), names.data(), kPeers, peers.data(), 0,
                       nullptr) == kPeers);

  // Meson has malloc fill what it hands out, which would make unused buffers resident.
  mallopt(M_PERTURB, 0);
  const std::size_t memory_before = resident_bytes();
  const std::ptrdiff_t files_before = open_files();
  for (const fi_addr_t peer : peers) {
    rig.client.peer = peer;
    ok(post(rig.client, rig.rma()));
  }
  std::size_t succeeded = 0;
  for (std::size_t i = 1; i < kPeers; ++i) {
    mute.poll();
    succeeded += rig.next_finished(rig.client).error == 0 ? 1 : 0;
  }
  CHECK(succeeded == kPeers - 1);
  // Both ends of each connection are in this process.
  CHECK((resident_bytes() - memory_before) / kPeers < std::size_t{512} << 10);

  ok(fi_av_remove(rig.client.addresses.get(), peers.data(), kPeers, 0));
  rig.poll_until([&] { return open_files() <= files_before + 2; });
  CHECK(post(rig.client, rig.rma()) == -FI_EINVAL);

  // What was posted before the removal still completes. This peer does not know the key.
  CHECK(rig.client.finished.empty());
  set_link("mute", "up");
  rig.poll_until([&] {
    mute.poll();
    return !rig.client.finished.empty();
  });
  CHECK(rig.client.finished.front().error == FI_EACCES);
}

}  // namespace
}  // namespace strict_test

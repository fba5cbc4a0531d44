#include "doctor/verdicts.hpp"

#include <algorithm>

#include "support/catch.hpp"

// Each case spoils one thing on a machine where GPUDirect works.
namespace yonder::doctor {
namespace {

struct Machine {
  [[nodiscard]] Verdict verdict_on(const std::string& topic) const {
    const std::vector<Verdict> verdicts = judge(facts);
    const auto found = std::ranges::find(verdicts, topic, &Verdict::topic);
    REQUIRE(found != verdicts.end());
    return *found;
  }

  void check(const std::string& topic, Grade grade, const std::string& finding,
             const std::string& remedy) const {
    const Verdict verdict = verdict_on(topic);
    CAPTURE(topic, verdict.finding, verdict.remedy);
    CHECK(verdict.grade == grade);
    CHECK(verdict.finding.find(finding) != std::string::npos);
    CHECK(verdict.remedy.find(remedy) != std::string::npos);
  }

  void check_only_blocker(const std::string& blocker) {
    facts.trials.front().path = Path{.route = Route::staged, .reason = "no FI_HMEM"};
    CHECK(verdict_on("gpudirect").finding == "does not work here: " + blocker);
    check("read", Grade::note, "no FI_HMEM", "gpudirect");
  }

  memory::GpuFacts& gpu() { return facts.vendors.front().gpus.front(); }

  Facts facts{
      .fabric = {.version = "2.6",
                 .built_with_cuda = true,
                 .providers = {{.name = "verbs", .nics = {"mlx5_0"}, .offers_gpu_memory = true}},
                 .default_provider = "verbs",
                 .default_nics = {{"mlx5_0", "0000:19:00.0"}}},
      .rdma = {.ports = {{"mlx5_0", 1, "active", "InfiniBand"}}, .fork_safe = true},
      .kernel = "6.8.0",
      .kernel_has_dmabuf = true,
      .vendors = {{Memory::Kind::cuda,
                   "CUDA",
                   {{Memory::cuda(), "H100", "CUDA 13.0", "0000:18:00.0", true, true, true}}}},
      .trials = {{"verbs", Memory::cuda(), Path{.provider = "verbs"}}},
      .gpu_nics = {{Memory::cuda(), "0000:18:00.0", {"mlx5_0"}}},
      .free_shm_bytes = std::uint64_t{1} << 30};
};

TEST_CASE_METHOD(Machine, "A sound machine has nothing to remedy") {
  for (const Verdict& verdict : judge(facts)) {
    CAPTURE(verdict.topic, verdict.finding);
    CHECK(verdict.grade == Grade::ok);
    CHECK(verdict.remedy.empty());
  }
  check("provider", Grade::ok, "offers GPU memory", "");
  check("gpudirect", Grade::ok, "verbs read cuda:0 directly", "");
  check("default", Grade::ok, "uses verbs on mlx5_0 (0000:19:00.0)", "");
  check("nics", Grade::ok, "0000:18:00.0 is nearest to mlx5_0", "");
}

TEST_CASE_METHOD(Machine, "GPUDirect does not count where a default connection would use tcp") {
  facts.fabric.default_provider = "tcp";
  facts.fabric.default_nics = {};
  facts.fabric.missing_rdma_reason = "mlx5_0 has no address";
  check("default", Grade::note, "uses tcp on the interface that leads there, because mlx5_0 has no",
        "YONDER_REQUIRE_RDMA");
  CHECK(verdict_on("gpudirect").finding == "does not work here: a default connection uses tcp");
}

TEST_CASE_METHOD(Machine, "A container that has the NIC but not rdma-core") {
  facts.rdma = {.missing_library = "librdmacm.so.1: cannot open shared object file"};
  check("rdma", Grade::problem, "librdmacm.so.1", "install librdmacm1");
  check_only_blocker("rdma-core is not installed");
}

TEST_CASE_METHOD(Machine, "A NIC that udev has renamed") {
  facts.fabric.providers = {{.name = "verbs", .nics = {"ibp25s0"}}};
  check("names", Grade::note, "no GPU memory on ibp25s0", "rdma dev set");
  check_only_blocker("verbs does not know the NIC's name");
}

TEST_CASE_METHOD(Machine, "RoCE needs an address, and may need a traffic class") {
  Port& port = facts.rdma.ports.front();
  port.link = "Ethernet";
  check("roce", Grade::problem, "no GID", "address");
  port.gids = {"3: 10.0.0.1 (RoCE v2)"};
  check("roce", Grade::note, "no traffic class; GIDs 3: 10.0.0.1", "ports/1/default_roce_tos");
  port.traffic_class = "106";
  check("roce", Grade::ok, "traffic class 106", "");
}

TEST_CASE_METHOD(Machine, "An unsafe fork, and a small /dev/shm") {
  facts.rdma.fork_safe = false;
  check("fork", Grade::note, "after a fork", "RDMAV_FORK_SAFE");
  facts.free_shm_bytes = 64 << 20;
  check("/dev/shm", Grade::note, "64 MiB free", "--shm-size");
}

TEST_CASE_METHOD(Machine, "No GPU") {
  facts.vendors = {{Memory::Kind::cuda, "CUDA", {}, "cannot load libcuda.so.1"}};
  check("gpu", Grade::note, "CUDA: cannot load libcuda.so.1", "sim");
  check("provider", Grade::ok, "libfabric can drive no GPU here", "");
  check_only_blocker("there is no GPU");
}

TEST_CASE_METHOD(Machine, "A consumer card") {
  gpu().gpudirect = false;
  check("gpu", Grade::note, "GPUDirect: no", "CUDA_ERROR_INVALID_DEVICE");
  check("gpu", Grade::note, "GPUDirect: no", "stages GPU memory");
  check_only_blocker("cuda:0 has no GPUDirect");
}

TEST_CASE_METHOD(Machine, "A libfabric without CUDA") {
  facts.fabric.built_with_cuda = false;
  facts.fabric.built_with_rocm = true;
  check("libfabric", Grade::note, "built with CUDA: no", "--with-cuda");
  check("provider", Grade::ok, "libfabric can drive no GPU here", "");
  check_only_blocker("libfabric was built without CUDA");
}

TEST_CASE_METHOD(Machine, "A port that is down") {
  facts.rdma.ports.front().state = "down";
  check("rdma", Grade::problem, "down", "cable");
  facts.rdma.ports.front().state = "init";
  check("rdma", Grade::problem, "init", "subnet manager");
  check_only_blocker("no RDMA port is active");
}

TEST_CASE_METHOD(Machine, "A low memlock limit is a problem only with a NIC") {
  facts.memlock_bytes = 64 * 1024;
  check("memlock", Grade::problem, "64 KiB", "ulimit -l");
  facts.rdma = {};
  facts.fabric.providers = {{.name = "tcp"}};
  check("memlock", Grade::note, "64 KiB", "ulimit -l");
}

TEST_CASE_METHOD(Machine, "Either dma-buf or a peer-memory module will do") {
  gpu().dmabuf = false;
  facts.peer_memory_module = "nvidia_peermem";
  check("kernel", Grade::ok, "nvidia_peermem", "");
  facts.peer_memory_module = "";
  check("kernel", Grade::note, "module: none", "modprobe");
  check_only_blocker("there is neither dma-buf nor a peer-memory module");
}

TEST_CASE_METHOD(Machine, "Only a direct read by a NIC counts as GPUDirect") {
  facts.trials = {{"shm", Memory::cuda(), Path()},
                  {"verbs", Memory::host(), Path{.provider = "verbs"}},
                  {"verbs", Memory::cuda(), Path{.provider = "tcp"}},
                  {"verbs", Memory::cuda(), {}, "fi_connect failed"}};
  check("gpudirect", Grade::note, "no RDMA provider read GPU memory directly", "stages");
  facts.trials.erase(facts.trials.begin(), facts.trials.end() - 1);
  check("read", Grade::problem, "fi_connect failed", "FI_LOG_LEVEL");
}

}  // namespace
}  // namespace yonder::doctor

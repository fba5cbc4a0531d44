// How often memory is registered, and that no registration outlives its memory. The strict provider
// does the counting. The application's own GPU memory comes from the stand-in for HIP.
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "support/gpu_runtime.hpp"
#include "support/providers.hpp"
#include "support/strict.hpp"
#include "support/suite.hpp"
#include "support/usage.hpp"
#include "yonder/host_allocation.hpp"

namespace yonder::test {
namespace {

constexpr std::uint64_t kCountedBytes = 4 * kMiB;
constexpr const char* kNoHipStandIn = "the build has no stand-in for HIP";

std::string hip_stand_in_folder() { return executable_folder() + "/memory/hip_standin"; }
bool has_hip_stand_in() {
  return std::filesystem::exists(hip_stand_in_folder() + "/libamdhip64.so");
}

ContextOptions on_one_lane(ContextOptions options) {
  options.lanes = 1;
  return options;
}

/// Bytes in a child, which the parent can only name.
struct ChildMemory {
  std::uintptr_t address = 0;
  std::uint64_t size = 0;

  [[nodiscard]] Span span() const { return {reinterpret_cast<void*>(address), size}; }
  [[nodiscard]] ChildMemory part(std::uint64_t offset, std::uint64_t bytes) const {
    return {address + offset, bytes};
  }
};

ChildMemory allocate_plain(Memory kind, std::uint64_t size) {
  void* data = nullptr;
  if (kind == Memory::host()) {
    data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  } else {
    GpuRuntime(kind).call("hipMalloc", &data, size);
  }
  return {reinterpret_cast<std::uintptr_t>(data), size};
}

void free_on_gpu(ChildMemory memory) {
  GpuRuntime(Memory::hip()).call("hipFree", memory.span().data());
}

/// Throws unless the transfer leaves the pattern in that memory.
Path require_bytes(const Transfer& transfer, ConstSpan memory, Pattern expected) {
  transfer.wait();
  if (const std::string verdict = compare(memory, expected); verdict != kSame) {
    throw std::runtime_error("a read gave " + verdict);
  }
  return transfer.path();
}

/// An owner and a user on a provider that looks like a NIC's. The user has opened the region.
struct CountedPair {
  explicit CountedPair(const std::string& provider, const Environment& settings = {},
                       Memory memory = Memory::host())
      : owned{memory, kCountedBytes},
        owner(imitating(provider, without_limits(settings)), on_one_lane(listening())),
        user(imitating(provider, with_stand_in(settings)), on_one_lane(connecting())) {
    owner.expose("data", owned);
    REQUIRE(user.connect(owner.address()) == provider);
    user.process().run([](ChildState& state) {
      state.remotes.push_back(state.peer.open("data"));
      // This registers whatever the first transfer needs for itself.
      state.buffers.push_back(state.context->allocate(8));
      state.remotes[0].read(0, state.buffers[0]).wait();
    });
    new_registrations();
  }

  static Environment without_limits(Environment settings) {
    settings.erase("FI_STRICT_FAIL_MR_OVER");
    return settings;
  }
  static Environment with_stand_in(Environment settings) {
    settings["LD_LIBRARY_PATH"] = hip_stand_in_folder() + ":" + variable("LD_LIBRARY_PATH");
    return settings;
  }

  [[nodiscard]] ChildMemory allocate(Memory kind, std::uint64_t size = kCountedBytes) const {
    return user.process().run([](ChildState&, Memory wanted,
                                 std::uint64_t bytes) { return allocate_plain(wanted, bytes); },
                              kind, size);
  }

  /// Reads from that offset on, and checks the bytes.
  Path read(ChildMemory into, std::uint64_t offset = 0) const {
    return user.process().run(
        [](ChildState& state, ChildMemory local, std::uint64_t start, Pattern contents) {
          fill(local.span(), Pattern::fresh());
          return require_bytes(state.remotes[0].read(start, local.span()), local.span(), contents);
        },
        into, offset, owned.contents.from(offset));
  }

  /// Reads all of the region in pages, with one Batch and that many times.
  Path read_pages(ChildMemory into, int rounds) const {
    return user.process().run(
        [](ChildState& state, ChildMemory local, int count, Pattern contents) {
          constexpr std::uint64_t kPage = 32 * kKiB;
          // Going backwards keeps the pages from being merged.
          std::vector<std::uint64_t> pages(local.size / kPage);
          std::iota(pages.rbegin(), pages.rend(), 0);
          Batch batch;
          batch.add_pages(state.remotes[0], local.span(), kPage, pages, pages);
          Path path;
          for (int round = 0; round < count; ++round) {
            fill(local.span(), Pattern::fresh());
            path = require_bytes(state.peer.read(batch), local.span(), contents);
          }
          return path;
        },
        into, rounds, owned.contents);
  }

  /// Returns how many the user has made since the last call.
  std::uint64_t new_registrations() {
    const std::uint64_t before = std::exchange(seen, strict_count(user.process(), "registrations"));
    return seen - before;
  }
  [[nodiscard]] std::uint64_t open_regions() const {
    return strict_count(user.process(), "open_regions");
  }

  BlockSpec owned;
  Partner owner;
  Partner user;
  std::uint64_t seen = 0;
};

TEST_CASE("Plain host memory is registered once for a transfer or a batch",
          "[registration][own-providers]") {
  CountedPair pair("verbs");
  const std::uint64_t open_before = pair.open_regions();
  const ChildMemory local = pair.allocate(Memory::host());

  CHECK(pair.read(local).route == Route::direct);
  CHECK(pair.new_registrations() == 1);
  CHECK(pair.read_pages(local, 3).route == Route::direct);
  CHECK(pair.new_registrations() == 1);
  pair.user.process().run(
      [](ChildState& state, ChildMemory from) { state.remotes[0].write(0, from.span()).wait(); },
      local);
  CHECK(pair.new_registrations() == 1);
  CHECK(eventually([&] { return pair.open_regions() == open_before; }));
}

TEST_CASE("A batch registers neighbouring spans together, but never across a hole",
          "[registration][own-providers]") {
  CountedPair pair("verbs");
  const Path path = pair.user.process().run(
      [](ChildState& state, ChildMemory local, Pattern contents) {
        constexpr std::uint64_t kSpan = 64 * kKiB;
        const ChildMemory hole = local.part(local.size / 2, kSpan);
        mprotect(hole.span().data(), hole.size, PROT_NONE);
        Batch batch;
        for (std::uint64_t offset = 0; offset < local.size; offset += kSpan) {
          if (offset != local.size / 2) {
            batch.add(state.remotes[0], offset, local.part(offset, kSpan).span());
          }
        }
        const Transfer transfer = state.peer.read(batch);
        const std::uint64_t rest = local.size / 2 + kSpan;
        require_bytes(transfer, local.part(0, local.size / 2).span(), contents);
        return require_bytes(transfer, local.part(rest, local.size - rest).span(),
                             contents.from(rest));
      },
      pair.allocate(Memory::host()), pair.owned.contents);
  CHECK(path.route == Route::direct);
  CHECK(pair.new_registrations() == 2);
}

TEST_CASE("A GPU allocation is registered once, whichever parts of it move",
          "[registration][own-providers]") {
  if (!has_hip_stand_in()) return skip(kNoHipStandIn);
  Environment settings;
  SECTION("from hipMalloc") {}
  SECTION("made of virtual-memory segments") {
    settings["YONDER_STANDIN_SEGMENT_BYTES"] = std::to_string(kCountedBytes / 2);
  }
  for (const char* provider : {"verbs", "efa", "cxi"}) {
    CAPTURE(provider);
    CountedPair pair(provider, settings);
    const ChildMemory local = pair.allocate(Memory::hip());
    CHECK(pair.read(local.part(kMiB + 1, 2 * kMiB), 7).route == Route::direct);
    CHECK(pair.read(local.part(5000, 3 * kMiB), 9000).route == Route::direct);
    CHECK(pair.read(local).route == Route::direct);
    CHECK(pair.read_pages(local, 2).route == Route::direct);
    CHECK(pair.new_registrations() == 1);
  }
}

TEST_CASE("GPU memory that is freed and allocated again is never served stale",
          "[registration][own-providers]") {
  if (!has_hip_stand_in()) return skip(kNoHipStandIn);
  CountedPair pair("verbs");
  const std::uint64_t open_before = pair.open_regions();
  const int reuses = pair.user.process().run(
      [](ChildState& state, Pattern contents) {
        int same_address = 0;
        ChildMemory last;
        Batch batch;
        for (int round = 0; round < 20; ++round) {
          const ChildMemory local = allocate_plain(Memory::hip(), 64 * kKiB);
          if (local.address == last.address) {
            ++same_address;
          } else {
            batch.clear();
            batch.add(state.remotes[0], 0, local.span());
          }
          require_bytes(
              round % 2 == 0 ? state.peer.read(batch) : state.remotes[0].read(0, local.span()),
              local.span(), contents);
          free_on_gpu(last = local);
        }
        return same_address;
      },
      pair.owned.contents);
  CHECK(reuses >= 2);
  CHECK(pair.new_registrations() == 20);
  // No further transfer is needed for the freed memory to be let go.
  CHECK(eventually([&] { return pair.open_regions() == open_before; }));
}

TEST_CASE("Where a whole GPU allocation is refused, the range itself is registered",
          "[registration][own-providers]") {
  if (!has_hip_stand_in()) return skip(kNoHipStandIn);
  CountedPair pair("verbs", {{"FI_STRICT_FAIL_MR_OVER", "3m"}});
  const ChildMemory local = pair.allocate(Memory::hip());
  for (int round = 0; round < 3; ++round) {
    CHECK(pair.read(local.part(kMiB, 2 * kMiB)).route == Route::direct);
  }
  CHECK(pair.new_registrations() == 1);
  const Path path = pair.read(local);
  CHECK(path.route != Route::direct);
  CHECK(path.reason.find("cannot register") != std::string::npos);
}

TEST_CASE("Idle registrations make room when the provider has none left",
          "[registration][own-providers]") {
  if (!has_hip_stand_in()) return skip(kNoHipStandIn);
  CountedPair pair("verbs", {{"FI_STRICT_FAIL_MR_OVER", "3m"}});
  const ChildMemory idle = pair.allocate(Memory::hip(), kMiB);
  const ChildMemory large = pair.allocate(Memory::hip());
  const auto cost_after_large = [&] {
    pair.read(idle);
    pair.read(large.part(0, kMiB));
    pair.new_registrations();
    pair.read(idle);
    return pair.new_registrations();
  };
  CHECK(cost_after_large() == 1);
  // The refusal is remembered, so it costs the others nothing more.
  CHECK(cost_after_large() == 0);
}

TEST_CASE("A HostAllocation serves only those who vouch for it, and the cache is bounded",
          "[registration][own-providers]") {
  CountedPair pair("verbs");
  const std::uint64_t open_before = pair.open_regions();
  static std::vector<HostAllocation> allocations;
  const auto read_in_scopes = [&](ChildMemory local, int count) {
    pair.user.process().run(
        [](ChildState& state, ChildMemory memory, int more) {
          for (int i = 0; i < more; ++i) {
            const HostAllocation::Scope scope(allocations.emplace_back(memory.span()));
            state.remotes[0].read(0, memory.part(0, 16).span()).wait();
            if (i == 0) state.remotes[0].write(100, memory.part(8, 1).span()).wait();
          }
        },
        local, count);
  };
  const ChildMemory local = pair.allocate(Memory::host(), 4 * kKiB);
  read_in_scopes(local, 1);
  CHECK(pair.new_registrations() == 1);
  pair.read(local, kMiB);
  CHECK(pair.new_registrations() == 1);

  read_in_scopes(local, 4200);
  CHECK(eventually([&] { return pair.open_regions() == open_before + 4096; }));
  pair.user.process().run([](ChildState&) { allocations.clear(); });
  CHECK(eventually([&] { return pair.open_regions() == open_before; }));
}

TEST_CASE("Registrations may overlap and nest, and each counts until it is destroyed",
          "[registration][own-providers]") {
  CountedPair pair("verbs");
  const ChildMemory local = pair.allocate(Memory::host());
  static std::vector<Registration> registrations;
  static Batch holder;
  const auto add = [&](ChildMemory part) {
    pair.user.process().run(
        [](ChildState& state, ChildMemory memory) {
          registrations.push_back(state.context->register_memory(memory.span()));
        },
        part);
  };
  const auto destroy = [&](std::size_t index) {
    pair.user.process().run([](ChildState&, std::size_t at) { registrations.at(at) = {}; }, index);
  };
  const auto cost_of = [&](ChildMemory part) {
    pair.new_registrations();
    pair.read(part);
    return pair.new_registrations();
  };
  const ChildMemory inner = local.part(kMiB, 64 * kKiB);
  const ChildMemory outer = local.part(0, 3 * kMiB);
  const ChildMemory across = local.part(2 * kMiB, 2 * kMiB);
  for (const ChildMemory part : {inner, outer, across, inner}) add(part);
  CHECK(pair.new_registrations() == 3);
  for (const ChildMemory part : {inner, outer, across, local.part(kMiB + 5, kMiB)}) {
    CHECK(cost_of(part) == 0);
  }
  CHECK(cost_of(local) == 1);

  // The batch keeps the block, but the rest of that memory may now be freed.
  pair.user.process().run(
      [](ChildState& state, ChildMemory memory) { holder.add(state.remotes[0], 0, memory.span()); },
      local.part(0, 8));
  destroy(1);
  destroy(0);
  CHECK(cost_of(outer) == 1);
  CHECK(cost_of(inner) == 0);
  CHECK(cost_of(across) == 0);
  pair.user.process().run([](ChildState&) {
    holder = {};
    registrations.clear();
  });
  CHECK(cost_of(inner) == 1);
}

TEST_CASE("GPU memory is registered as a dma-buf on verbs and efa, unless the user forbids it",
          "[registration][own-providers]") {
  struct Choice {
    const char* provider;
    Environment settings;
    bool by_dmabuf;
  };
  for (const Choice& choice : std::vector<Choice>{
           {"verbs", {}, true},
           {"efa", {}, true},
           {"verbs", {{"FI_STRICT_DMABUF", "off"}}, false},
           {"verbs", {{"FI_HMEM_CUDA_USE_DMABUF", "0"}}, false},
           {"cxi", {{"FI_STRICT_DMABUF", "misread"}}, false},
       }) {
    CAPTURE(choice.provider, choice.by_dmabuf);
    const CountedPair pair(choice.provider, choice.settings, Memory::sim());
    CHECK(pair.user.read("data", Memory::sim(), pair.owned.contents).route == Route::direct);
    for (const Partner* side : {&pair.owner, &pair.user}) {
      CHECK((strict_count(side->process(), "dmabuf_registrations") > 0) == choice.by_dmabuf);
    }
  }
}

TEST_CASE("HIP memory has a switch for dma-bufs of its own", "[registration][own-providers]") {
  if (!has_hip_stand_in()) return skip(kNoHipStandIn);
  for (const std::string vendor : {"CUDA", "ROCR"}) {
    const CountedPair pair("verbs", {{"FI_HMEM_" + vendor + "_USE_DMABUF", "0"}});
    CHECK(pair.read(pair.allocate(Memory::hip()).part(4099, kMiB), 5).route == Route::direct);
    CHECK(strict_count(pair.user.process(), "dmabuf_registrations") == (vendor == "CUDA" ? 1 : 0));
  }
}

TEST_CASE("2,000 GPU regions fit under a limit of 1,024 open files",
          "[registration][own-providers]") {
  constexpr std::uint64_t kRegions = 2000;
  constexpr std::uint64_t kEach = 5000;
  const CountedPair pair("verbs");
  const Pattern contents = Pattern::fresh();
  pair.owner.process().run(
      [](ChildState& state, Pattern pattern) {
        const rlimit low{1024, 1024};
        if (setrlimit(RLIMIT_NOFILE, &low) != 0) throw std::runtime_error("setrlimit failed");
        const Buffer& all =
            state.buffers.emplace_back(state.context->allocate(kRegions * kEach, Memory::sim()));
        fill(all, pattern);
        for (std::uint64_t i = 0; i < kRegions; ++i) {
          const std::string name = std::to_string(i);
          state.regions[name] =
              state.context->expose(name, all.subspan(i * kEach, kEach), Access::read);
        }
      },
      contents);
  const Path path = pair.user.process().run(
      [](ChildState& state, Pattern pattern) {
        std::vector<std::string> names;
        while (names.size() < kRegions) names.push_back(std::to_string(names.size()));
        const Buffer all = state.context->allocate(kRegions * kEach);
        Batch batch;
        for (const RemoteRegion& remote : state.peer.open_all(names)) {
          batch.add(remote, 0, all.subspan(batch.byte_count(), kEach));
        }
        return require_bytes(state.peer.read(batch), all, pattern);
      },
      contents);
  CHECK(path.route == Route::direct);
  CHECK(strict_count(pair.owner.process(), "dmabuf_registrations") >= kRegions);
  CHECK(pair.owner.process().run([](ChildState&) { return Usage::now().descriptors; }) < 200);
}

TEST_CASE("cxi moves the right GPU bytes, whatever the user has done to its cache",
          "[registration][own-providers]") {
  struct Choice {
    Environment settings;
    bool is_direct;
  };
  for (Choice choice : std::vector<Choice>{
           {{}, true},
           {{{"FI_MR_CACHE_MONITOR", "disabled"}}, true},
           {{{"FI_MR_CACHE_MAX_COUNT", "0"}}, false},
           {{{"FI_MR_CUDA_CACHE_MONITOR_ENABLED", "no"}}, false},
           {{{"FI_MR_CACHE_MAX_COUNT", "0"}, {"FI_HMEM_CUDA_USE_DMABUF", "0"}}, true},
       }) {
    CAPTURE(choice.settings);
    choice.settings.insert({"FI_STRICT_CXI_UNCACHED_BUG", "1"});
    const CountedPair pair("cxi", choice.settings, Memory::sim());
    const Path path = pair.user.read("data", Memory::sim(), pair.owned.contents);
    CAPTURE(path);
    CHECK((path.route == Route::direct) == choice.is_direct);
    CHECK((path.reason.find("cache is off") == std::string::npos) == choice.is_direct);
    const Pattern written = Pattern::fresh();
    pair.user.write("data", Memory::sim(), written);
    CHECK(pair.owner.compare("data", written) == kSame);
  }
}

TEST_CASE("Each cxi domain is told to let no key outlive its region",
          "[registration][own-providers]") {
  for (const std::string provider : {"cxi", "efa"}) {
    const CountedPair pair(provider);
    const std::uint64_t controls = strict_count(pair.owner.process(), "cxi_controls");
    CHECK((provider == "cxi" ? controls >= 3 && controls % 3 == 0 : controls == 0));
  }
}

std::uint64_t pinned_kib(Child& child) {
  std::ifstream status("/proc/" + std::to_string(child.pid()) + "/status");
  std::string word;
  while (status >> word && word != "VmPin:") {
  }
  std::uint64_t amount = 0;
  status >> amount;
  return amount;
}

TEST_CASE("On verbs, closing a region ends its registration although the cache is on",
          "[registration]") {
  if (!variable("FI_PROVIDER").starts_with("verbs")) return skip("this needs verbs");
  const Partner owner(child_with({{"YONDER_PROVIDER_SETTINGS", "off"}}));
  const Partner user(connecting());
  const BlockSpec owned{Memory::host(), kCountedBytes, Pattern::fresh(), Origin::caller};
  owner.expose("data", owned);
  user.connect(owner.address());
  CHECK(user.read("data", Memory::host(), owned.contents).route == Route::direct);
  const std::uint64_t pinned = pinned_kib(owner.process());
  owner.close("data");
  CHECK(eventually([&] { return pinned_kib(owner.process()) + owned.size / kKiB <= pinned; }));
}

TEST_CASE("Read-only memory can be the source of a write", "[registration]") {
  const Link link;
  const Pattern contents = Pattern::fresh();
  const RemoteRegion remote = link.share("data", {Memory::host(), kMiB});
  const Span source = allocate_plain(Memory::host(), kMiB).span();
  fill(source, contents);
  const Transfer writable = remote.write(0, source);
  writable.wait();
  link.owner.fill("data", Pattern::fresh());

  mprotect(source.data(), source.size(), PROT_READ);
  const Transfer read_only = link.peer.write(Batch().add(remote, 0, source));
  read_only.wait();
  CHECK(link.owner.compare("data", contents) == kSame);
  CHECK(read_only.path().route == writable.path().route);
  munmap(source.data(), source.size());
}

}  // namespace
}  // namespace yonder::test

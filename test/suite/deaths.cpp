// What a process that is gone, or a transfer that has ended, leaves behind.
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <sstream>
#include <thread>

#include "support/gpu_runtime.hpp"
#include "support/suite.hpp"
#include "support/usage.hpp"

namespace yonder::test {
namespace {

/// Only the allocation that a case is about is this large.
constexpr std::uint64_t kTelltale = 48 * kMiB;

/// Tells whether the memory behind an allocation is still held by some mapping. Every kind but
/// CUDA's is a file in memory.
class Holding {
 public:
  /// `importer` is the process that may have mapped the allocation.
  Holding(Memory memory, pid_t importer) : importer_(importer) {
    if (memory.kind == Memory::Kind::cuda) {
      cuda_.emplace(memory);
      free_before_ = free_on_gpu();
    }
  }

  /// CUDA is asked for its free memory, which other processes change by less than this.
  [[nodiscard]] std::uint64_t size() const { return cuda_ ? 8 * kGiB : kTelltale; }

  [[nodiscard]] bool is_held() const {
    if (cuda_) return free_on_gpu() + size() / 2 < free_before_;
    std::ifstream maps("/proc/" + std::to_string(importer_) + "/maps");
    for (std::string line; std::getline(maps, line);) {
      std::uint64_t begin = 0;
      std::uint64_t end = 0;
      char dash = 0;
      std::istringstream(line) >> std::hex >> begin >> dash >> end;
      if (line.find("/memfd:") != std::string::npos && end - begin >= kTelltale) return true;
    }
    return false;
  }

 private:
  [[nodiscard]] std::uint64_t free_on_gpu() const {
    std::size_t free = 0;
    std::size_t total = 0;
    cuda_->call("cuMemGetInfo_v2", &free, &total);
    return free;
  }

  pid_t importer_;
  std::optional<GpuRuntime> cuda_;
  std::uint64_t free_before_ = 0;
};

std::unique_ptr<Child> local_child() { return child_with({{"YONDER_LOCAL", "on"}}); }

TEST_CASE("A dead owner is noticed, and its port is free, though its forked worker lives on",
          "[guest][deaths]") {
  ContextOptions patient = connecting();
  patient.peer_timeout = std::chrono::hours(1);
  const Link link(listening(), patient);
  const BlockSpec owned{Memory::host(), 4 * kMiB};
  CHECK(read_and_compare(link.context, link.share("data", owned), owned.contents) == kSame);
  const pid_t worker = link.owner.process().run([](ChildState&) {
    const pid_t forked = fork();
    if (forked == 0) {
      std::this_thread::sleep_for(2 * hang_timeout());
      _exit(0);
    }
    return forked;
  });
  link.owner.process().kill();
  CHECK(link.peer.wait_for_disconnect(hang_timeout()));
  ContextOptions same_port = listening();
  same_port.listen = link.owner.address();
  CHECK_NOTHROW(Context(same_port));
  CHECK(kill(worker, SIGKILL) == 0);
}

TEST_CASE("A dead owner's memory is released, though its regions are still open",
          "[local][deaths]") {
  each_memory([](Memory memory) {
    const Partner reader(local_child(), connecting());
    const Partner owner(local_child());
    const Holding holding(memory, reader.process().pid());
    owner.process().run(
        [](ChildState& state, Memory kind, std::uint64_t size) {
          const Buffer& whole = state.buffers.emplace_back(state.context->allocate(size, kind));
          state.regions["page"] = state.context->expose("page", whole.subspan(0, 4096));
        },
        memory, holding.size());
    reader.connect(owner.address());
    reader.process().run(
        [](ChildState& state, Memory kind) {
          state.remotes.push_back(state.peer.open("page"));
          const Buffer sink = state.context->allocate(4096, kind);
          state.remotes.back().read(0, sink).wait();
        },
        memory);
    REQUIRE(holding.is_held());
    owner.process().kill();
    CHECK(eventually([&] { return !holding.is_held(); }));
  });
}

TEST_CASE("The source of a GPU write can be freed as soon as the write has ended",
          "[local][deaths]") {
  each_device([](Memory gpu) {
    const Partner owner(local_child());
    const Partner writer(local_child(), connecting());
    owner.expose("data", {gpu, kMiB});
    writer.connect(owner.address());
    const Holding holding(gpu, owner.process().pid());
    const Pattern written = Pattern::fresh();
    const Path path = writer.process().run(
        [](ChildState& state, Memory kind, std::uint64_t size, Pattern contents) {
          const Buffer source = state.context->allocate(size, kind);
          fill(source.subspan(0, kMiB), contents);
          state.remotes.push_back(state.peer.open("data"));
          const Transfer write = state.remotes.back().write(0, source.subspan(0, kMiB));
          write.wait();
          return write.path();
        },
        gpu, holding.size(), written);
    CHECK_FALSE(holding.is_held());
    CHECK(path.route == Route::local);
    CHECK(owner.compare("data", written) == kSame);
  });
}

}  // namespace
}  // namespace yonder::test

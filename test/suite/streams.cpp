// Transfers and the application's GPU streams. An owner that is stopped stands for a slow transfer.
#include <thread>

#include "support/app_stream.hpp"
#include "support/suite.hpp"

namespace yonder::test {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kWhile(30);

/// A region, and a batch that scatters it over local GPU memory. Everything has run once, because
/// first uses wait for the application's kernels.
struct StreamScene : Link {
  explicit StreamScene(Memory gpu)
      : owned{gpu, 6 * kMiB},
        remote(share("data", owned)),
        local(context, {gpu, owned.size}),
        other(context, {gpu, owned.size}),
        stream(gpu) {
    for (const std::uint64_t first : {0, 4096}) {
      batch.add(remote, local.span(), Strided{{first, first, 4096}, owned.size / 8192, 8192, 8192});
    }
    peer.read(batch).wait();
    peer.write(batch).wait();
    local.fill(Pattern::fresh());
  }

  /// A read that cannot end until the owner resumes, on any path: its notification needs an answer.
  [[nodiscard]] Transfer stalled_read(TransferOptions options = {}) const {
    options.notify = "";
    return peer.read(batch, options);
  }

  BlockSpec owned;
  RemoteRegion remote;
  Block local;
  Block other;
  Batch batch;
  AppStream stream;
};

bool provider_uses_gpu() {
  return variable("FI_PROVIDER") == "shm" && variable("YONDER_TEST_EXPECT_DIRECT") == "1";
}

constexpr const char* kNoHolds = "no stream is held while shm takes GPU memory";

TEST_CASE("A transfer begins after the work on its stream", "[streams]") {
  each_gpu([](Memory gpu) {
    StreamScene scene(gpu);
    const Pattern produced = Pattern::fresh();
    scene.other.fill(produced);
    scene.stream.start_work();
    scene.stream.copy(scene.local.span(), scene.other.span());
    const Transfer write =
        scene.remote.write(0, scene.local.span(), {.after = scene.stream.handle()});
    const Transfer note = scene.peer.notify("", {.after = scene.stream.handle()});
    CHECK(write.wait_for(kWhile) == Status::pending);
    CHECK(note.status() == Status::pending);
    scene.stream.finish_work();
    write.wait();
    note.wait();
    CHECK(scene.owner.compare("data", produced) == kSame);

    // An idle stream holds nothing up.
    scene.local.fill(Pattern::fresh());
    scene.peer.read(scene.batch, {.after = scene.stream.handle()}).wait();
    CHECK(scene.local.compare(produced) == kSame);
  });
}

TEST_CASE("A transfer that waits for its stream can end early", "[streams]") {
  each_gpu([](Memory gpu) {
    StreamScene scene(gpu);
    const Pattern untouched = Pattern::fresh();
    scene.local.fill(untouched);
    scene.stream.start_work();
    const GpuStream busy = scene.stream.handle();
    const Transfer cancelled = scene.peer.read(scene.batch, {.after = busy});
    const Transfer cut_off = scene.peer.read(scene.batch, {.after = busy});
    CHECK(outcome_of(scene.peer.read(scene.batch, {.timeout = kWhile, .after = busy})) ==
          ErrorCode::timed_out);
    cancelled.cancel();
    CHECK(outcome_of(cancelled) == ErrorCode::cancelled);
    scene.peer.disconnect();
    CHECK(outcome_of(cut_off) == ErrorCode::disconnected);
    scene.stream.finish_work();
    scene.stream.synchronize();
    CHECK(scene.local.compare(untouched) == kSame);
  });
}

TEST_CASE("Transfers go on while the application's kernel runs", "[streams]") {
  each_gpu([](Memory gpu) {
    StreamScene scene(gpu);
    scene.stream.start_work();
    scene.peer.read(scene.batch).wait();
    scene.remote.read(0, scene.other.span()).wait();
    scene.peer.write(scene.batch).wait();
    CHECK_FALSE(scene.stream.is_idle());
    scene.stream.finish_work();
    CHECK(scene.local.compare(scene.owned.contents) == kSame);
    CHECK(scene.other.compare(scene.owned.contents) == kSame);
  });
}

TEST_CASE("A stream waits for a transfer, and sees its bytes", "[streams]") {
  each_gpu([](Memory gpu) {
    if (provider_uses_gpu()) return skip(kNoHolds);
    StreamScene scene(gpu);
    AppStream producer(gpu);
    for (int round = 0; round < 5; ++round) {
      const Pattern contents = Pattern::fresh();
      scene.owner.fill("data", contents);
      Buffer scratch = scene.context.allocate(kMiB, gpu);
      // The first hold makes streams, which would wait for the producer.
      if (round > 0) producer.start_work();
      const Transfer read = scene.peer.read(scene.batch, {.after = producer.handle()});
      REQUIRE(read.wait_in(scene.stream.handle(), Kernels::loaded));
      scene.stream.copy(scene.other.span(), scene.local.span());
      if (round > 0) {
        scratch = {};  // The driver's own way of freeing would now wait for good.
        std::this_thread::sleep_for(kWhile);
        CHECK_FALSE(scene.stream.is_idle());
      }
      producer.finish_work();
      scene.stream.synchronize();
      CHECK(read.status() == Status::done);
      CHECK(scene.other.compare(contents) == kSame);
    }
  });
}

TEST_CASE("A failed transfer releases its stream", "[streams]") {
  each_gpu([](Memory gpu) {
    if (provider_uses_gpu()) return skip(kNoHolds);
    StreamScene scene(gpu);
    scene.owner.process().stop();
    const Transfer read = scene.stalled_read();
    REQUIRE(read.wait_in(scene.stream.handle(), Kernels::loaded));
    CHECK_FALSE(scene.stream.is_idle());
    scene.owner.process().kill();
    scene.stream.synchronize();
    CHECK(read.status() == Status::failed);
    CHECK(read.wait_in(scene.stream.handle()));
    CHECK(scene.stream.is_idle());
  });
}

TEST_CASE("Where holding a stream is not safe, the caller waits", "[streams]") {
  each_gpu([](Memory gpu) {
    StreamScene scene(gpu);
    const AppStream first(gpu);
    const auto check_caller_waits = [&](const Transfer& read, Kernels kernels) {
      const std::jthread resumer([&] {
        std::this_thread::sleep_for(20 * kWhile);
        scene.owner.process().resume();
      });
      CHECK_FALSE(read.wait_in(scene.stream.handle(), kernels));
      CHECK(read.status() == Status::done);
    };
    if (variable("CUDA_MODULE_LOADING").empty() &&
        variable("HIP_ENABLE_DEFERRED_LOADING").empty()) {
      scene.owner.process().stop();
      check_caller_waits(scene.stalled_read(), Kernels::may_be_new);
    }

    scene.owner.process().stop();
    const Transfer read = scene.stalled_read();
    if (provider_uses_gpu()) return check_caller_waits(read, Kernels::loaded);
    for (int twice = 0; twice < 2; ++twice) REQUIRE(read.wait_in(first.handle(), Kernels::loaded));
    first.copy(scene.other.span(), scene.local.span());
    check_caller_waits(read, Kernels::loaded);
    first.synchronize();
    CHECK(scene.other.compare(scene.owned.contents) == kSame);
  });
}

TEST_CASE("A stream is released even if the driver stalls its transfer", "[streams]") {
  each_memory_of(Memory::Kind::cuda, [](Memory gpu) {
    if (provider_uses_gpu()) return skip(kNoHolds);
    StreamScene scene(gpu);
    AppStream producer(gpu);
    const GpuRuntime& cuda = scene.stream.runtime();
    void* doomed = nullptr;
    cuda.call("cuMemAlloc_v2", &doomed, 64 * kMiB);
    scene.owner.process().stop();
    const Transfer warm_up = scene.stalled_read();
    warm_up.wait_in(scene.stream.handle(), Kernels::loaded);
    scene.owner.process().resume();
    scene.stream.synchronize();

    producer.start_work();
    const Transfer read =
        scene.peer.read(scene.batch, {.timeout = milliseconds(300), .after = producer.handle()});
    REQUIRE(read.wait_in(scene.stream.handle(), Kernels::loaded));
    const std::jthread finisher([&] {
      std::this_thread::sleep_for(kWhile);
      producer.finish_work();
    });
    cuda.call("cuMemFree_v2", doomed);
    scene.stream.synchronize();
    CHECK(outcome_of(read) == ErrorCode::timed_out);
  });
}

TEST_CASE("A stream needs a real GPU", "[streams][errors]") {
  const Link link;
  CHECK(outcome_of(link.peer.notify("", {.after = GpuStream()})) == ErrorCode::invalid_argument);
  CHECK(outcome_of(link.peer.notify("", {.after = GpuStream{Memory::sim()}})) ==
        ErrorCode::unsupported);
  CHECK(OUTCOME(link.peer.notify("").wait_in({Memory::cuda(1000)})) == ErrorCode::no_device);
}

}  // namespace
}  // namespace yonder::test

// Each case needs a process of its own, in which nothing has loaded the runtime yet.
#include <hip/hip_runtime_api.h>
#include <hip/hip_version.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>

#include "base/loader.hpp"
#include "helpers.hpp"
#include "memory/gpu/library.hpp"

#define RUNTIME(function) runtime().require<decltype(function)>(#function)

namespace yonder::memory::test {
namespace {

constexpr const char* soname = "libamdhip64.so." YONDER_SYMBOL_NAME(HIP_VERSION_MAJOR);

gpu::SharedLibrary runtime() { return {"libamdhip64", {soname}}; }

/// How many bytes the action writes to standard output and standard error.
off_t noise_of(const std::function<void()>& action) {
  const base::Fd capture(memfd_create("noise", MFD_CLOEXEC));
  const base::Fd output(dup(STDOUT_FILENO));
  const base::Fd errors(dup(STDERR_FILENO));
  std::fflush(nullptr);
  dup2(capture.get(), STDOUT_FILENO);
  dup2(capture.get(), STDERR_FILENO);
  action();
  std::fflush(nullptr);
  dup2(output.get(), STDOUT_FILENO);
  dup2(errors.get(), STDERR_FILENO);
  return lseek(capture.get(), 0, SEEK_END);
}

}  // namespace

TEST_CASE("HIP: the real runtime reports quietly that it has no device", "[.hip-real]") {
  std::string failure;
  const off_t noise = noise_of([&] { failure = failure_of([] { device(Memory::hip()); }); });
  if (failure == "no error" || dlopen(soname, RTLD_LAZY | RTLD_NOLOAD) == nullptr) {
    whole_run_skipped = true;
    return skip("this needs ROCm's runtime and no AMD GPU");
  }
  CHECK(contains(failure, "no_device: there is no HIP device: the runtime reports hipError"));
  CHECK(noise == 0);
  CHECK(locate(&noise, 1) == nullptr);
}

TEST_CASE("HIP: the application's runtime is taken up and left as it was", "[.hip-two-gpus]") {
  int current = -1;
  CHECK(locate(&current, 1) == nullptr);
  CHECK(dlopen(soname, RTLD_LAZY | RTLD_NOLOAD) == nullptr);

  REQUIRE(RUNTIME(hipSetDevice)(1) == hipSuccess);
  void* own = nullptr;
  const auto allocate = runtime().require<hipError_t(void**, size_t)>("hipMalloc");
  REQUIRE(allocate(&own, 1000) == hipSuccess);
  CHECK(Memory::of(own) == Memory::hip(1));

  const base::Bytes bytes = random_bytes(1000, 1);
  const auto on_the_other = allocate_with(Memory::hip(0), bytes);
  CHECK(Memory::of(on_the_other.get()) == Memory::hip(0));
  copy({own, 1000}, {on_the_other.get(), 1000});
  CHECK(holds(static_cast<std::byte*>(own), bytes));
  CHECK(device(Memory::hip(1)).bus_id() == "0000:c2:00.0");
  CHECK(contains(failure_of([] { device(Memory::hip(2)); }), "the last is hip:1"));

  CHECK(RUNTIME(hipGetLastError)() == hipSuccess);
  CHECK(RUNTIME(hipGetDevice)(&current) == hipSuccess);
  CHECK(current == 1);
  CHECK(Memory::current(Memory::hip(3)) == Memory::hip(1));
}

TEST_CASE("HIP: a stream with the priority of Yonder's own is not held", "[.hip-two-gpus]") {
  for (const int priority : {0, -1}) {
    Device& gpu = device(Memory::hip(0));
    REQUIRE(RUNTIME(hipSetDevice)(0) == hipSuccess);
    hipStream_t stream = nullptr;
    REQUIRE(RUNTIME(hipStreamCreateWithPriority)(&stream, hipStreamNonBlocking, priority) ==
            hipSuccess);
    const bool is_held = gpu.make_stream_wait(stream, {base::Time::max(), true, 1}) != nullptr;
    CHECK(is_held == (priority == 0));
  }
}

TEST_CASE("HIP: any version is taken up, under PyTorch's name for it too", "[.hip-version]") {
  void* const first = dlopen(soname, RTLD_LAZY);
  link_map* loaded = nullptr;
  REQUIRE(dlinfo(first, RTLD_DI_LINKMAP, &loaded) == 0);
  const auto folder =
      std::filesystem::temp_directory_path() / base::concat("yonder-hip-", getpid());
  std::filesystem::create_directory(folder);
  const std::string bundled = folder / "libamdhip64.so";
  std::filesystem::copy_file(loaded->l_name, bundled);
  dlclose(first);
  REQUIRE(base::loaded_library("libamdhip64").empty());
  const gpu::SharedLibrary application("libamdhip64", {bundled});
  std::filesystem::remove_all(folder);

  // Host memory does not start the runtime.
  CHECK(locate(&loaded, 1) == nullptr);
  CHECK(application.require<int(int, void*)>("hsa_system_get_info")(0, nullptr) != 0);

  void* own = nullptr;
  REQUIRE(application.require<hipError_t(void**, size_t)>("hipMalloc")(&own, MiB) == hipSuccess);
  CHECK(Memory::of(own) == Memory::hip());
  CHECK(base::loaded_library("libamdhip64") == bundled);
  CHECK(Memory::of(Pinned(device(Memory::hip()), MiB).data()) == Memory::host());
  CHECK(Memory::of(&own) == Memory::host());
  const base::Bytes bytes = random_bytes(MiB, 1);
  put(static_cast<std::byte*>(own), bytes);
  CHECK(holds(static_cast<std::byte*>(own), bytes));

  // The next allocation is mapped right below, but a range does not run on from it.
  const auto below = device(Memory::hip()).allocate(MiB);
  CHECK(contains(failure_of([&] { locate(below.get(), MiB + 1); }), "run off the end"));
}

TEST_CASE("HIP: a kernel's fault is reported", "[.hip-fault]") {
  Device& gpu = device(Memory::hip());
  CHECK(gpu.no_kernel_reason().empty());
  const auto data = gpu.allocate(100);
  base::Bytes pageable(100);
  CHECK(
      contains(failure_of([&] {
                 run_list(gpu, {{data.get(), &pageable[0], 1}, {data.get() + 1, &pageable[1], 1}});
               }),
               "device_failure: cannot finish a GPU copy: hipErrorIllegalAddress"));
}

TEST_CASE("HIP: without a compiler, lists run as plain copies", "[.hip-no-compiler]") {
  Device& gpu = device(Memory::hip());
  CHECK(contains(gpu.no_kernel_reason(), "told to have no compiler"));
  const base::Bytes bytes = random_bytes(100, 1);
  const auto from = allocate_with(Memory::hip(), bytes);
  const auto to = gpu.allocate(100);
  run_list(gpu, {{to.get() + 1, from.get() + 1, 99}, {to.get(), from.get(), 1}});
  CHECK(holds(to.get(), bytes));
}

}  // namespace yonder::memory::test

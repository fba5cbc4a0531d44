#include "support/cuda_buffers.hpp"

#include "support/gpu_runtime.hpp"

#ifdef YONDER_TEST_OPENGL
#include "opengl/vertex_buffer.hpp"
#endif

namespace yonder::test {
namespace {

constexpr std::uint64_t kSegment = 2 * kMiB;
constexpr unsigned kAttachGlobal = 1;

// The driver's CUmemAllocationProp and CUmemAccessDesc.
struct SegmentProperties {
  int pinned = 1;
  int handle_types = 0;
  int on_device = 1;
  int device = 0;
  void* unused = nullptr;
  std::uint64_t flags = 0;
};
struct SegmentAccess {
  int on_device = 1;
  int device = 0;
  int read_write = 3;
};

std::shared_ptr<void> freed_by(const char* call, Memory gpu, void* data) {
  return {data, [call, gpu](void* freed) { GpuRuntime(gpu).try_call(call, freed); }};
}

std::shared_ptr<void> map_segments(const GpuRuntime& cuda, Memory gpu, std::uint64_t size) {
  const std::uint64_t length = (size + kSegment - 1) / kSegment * kSegment;
  std::byte* start = nullptr;
  cuda.call("cuMemAddressReserve", &start, length, kSegment, std::uint64_t{0}, std::uint64_t{0});
  const SegmentProperties properties{.device = gpu.device};
  for (std::uint64_t offset = 0; offset < length; offset += kSegment) {
    std::uint64_t segment = 0;
    cuda.call("cuMemCreate", &segment, kSegment, &properties, std::uint64_t{0});
    cuda.call("cuMemMap", start + offset, kSegment, std::uint64_t{0}, segment, std::uint64_t{0});
    cuda.call("cuMemRelease", segment);
  }
  const SegmentAccess access{.device = gpu.device};
  cuda.call("cuMemSetAccess", start, length, &access, std::uint64_t{1});
  return {start, [gpu, length](void* freed) {
            const GpuRuntime runtime(gpu);
            runtime.try_call("cuMemUnmap", freed, length);
            runtime.try_call("cuMemAddressFree", freed, length);
          }};
}

std::shared_ptr<void> map_opengl_buffer([[maybe_unused]] Memory gpu,
                                        [[maybe_unused]] std::uint64_t size) {
#ifdef YONDER_TEST_OPENGL
  use_headless_opengl(gpu.device);
  const auto buffer = std::make_shared<VertexBuffer>(size);
  return {buffer, buffer->map().data()};
#else
  throw std::runtime_error("the build found no EGL, OpenGL or CUDA Toolkit");
#endif
}

}  // namespace

std::string no_opengl_reason(Memory gpu) {
  try {
    map_opengl_buffer(gpu, 1);
    return "";
  } catch (const std::runtime_error& failure) {
    return failure.what();
  }
}

std::shared_ptr<void> allocate_with_cuda(Origin origin, Memory gpu, std::uint64_t size) {
  const GpuRuntime cuda(gpu);
  void* data = nullptr;
  switch (origin) {
    case Origin::pool:
      cuda.call("cuMemAllocAsync", &data, size, static_cast<void*>(nullptr));
      cuda.call("cuStreamSynchronize", static_cast<void*>(nullptr));
      return freed_by("cuMemFree_v2", gpu, data);
    case Origin::managed:
      cuda.call("cuMemAllocManaged", &data, size, kAttachGlobal);
      return freed_by("cuMemFree_v2", gpu, data);
    case Origin::pinned:
      cuda.call("cuMemHostAlloc", &data, size, 0U);
      return freed_by("cuMemFreeHost", gpu, data);
    case Origin::segments:
      return map_segments(cuda, gpu, size);
    default:
      return map_opengl_buffer(gpu, size);
  }
}

}  // namespace yonder::test

#include <cuda.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <new>
#include <string>
#include <string_view>

#include "base/error.hpp"
#include "base/text.hpp"
#include "memory/gpu/driver.hpp"
#include "memory/gpu/library.hpp"
#include "memory/range.hpp"

namespace yonder::memory::gpu {

// The build generates these. They are empty if there was no nvcc.
extern const char copy_kernel_fatbin[];
extern const char copy_kernel_ptx[];

namespace {

constexpr const char* cuda_stem = "libcuda";

std::byte* to_pointer(CUdeviceptr address) { return reinterpret_cast<std::byte*>(address); }
CUstream as_cuda_stream(NativeStream stream) { return static_cast<CUstream>(stream); }

/// Whether the handle stands for a default stream of whichever context is current.
bool is_default(NativeStream stream) {
  return address_of(stream) <= address_of(CU_STREAM_PER_THREAD);
}

class Cuda final : public Driver {
 public:
  int count_devices() override {
    int count = 0;
    CUresult result = init_(0);
    if (result == CUDA_SUCCESS) {
      result = device_count_(&count);
    }
    if (count == 0) {
      base::fail(ErrorCode::no_device, "the driver reports: ",
                 explain(result == CUDA_SUCCESS ? CUDA_ERROR_NO_DEVICE : result));
    }
    return count;
  }

  GpuFacts describe(int ordinal) override {
    std::array<char, 256> name{};
    check(device_name_(name.data(), name.size() - 1, device_numbered(ordinal)), "name the GPU");
    int version = 0;
    driver_version_(&version);
    return {.memory = Memory::cuda(ordinal),
            .name = name.data(),
            .driver = base::concat("CUDA ", version / 1000, ".", version % 1000 / 10),
            .bus_id = bus_id(ordinal),
            .unified_addressing = value_of(CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, ordinal) != 0,
            .gpudirect = value_of(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED, ordinal) != 0,
            .dmabuf = value_of(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, ordinal) != 0};
  }

  std::string bus_id(int ordinal) override {
    return read_bus_id([&](char* text, int size) {
      return bus_id_(text, size, device_numbered(ordinal)) == CUDA_SUCCESS;
    });
  }

  bool loads_kernels_lazily() override {
    CUmoduleLoadingMode mode = CU_MODULE_LAZY_LOADING;
    return loading_mode_ != nullptr &&
           (loading_mode_(&mode) != CUDA_SUCCESS || mode == CU_MODULE_LAZY_LOADING);
  }

  std::optional<AddressRange> range_at(std::uintptr_t address) override {
    unsigned type = 0;
    unsigned managed = 0;
    Location location;
    CUdeviceptr start = 0;
    std::size_t size = 0;
    CUmemoryPool pool = nullptr;
    std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_IS_MANAGED,
                     CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,   CU_POINTER_ATTRIBUTE_CONTEXT,
                     CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                     CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE};
    std::array<void*, names.size()> values{
        &type, &managed, &location.ordinal, &location.context, &start, &size, &pool};
    // This fails harmlessly if nobody has started the driver.
    if (attributes_(names.size(), names.data(), values.data(), address) != CUDA_SUCCESS ||
        (type != CU_MEMORYTYPE_DEVICE && managed == 0)) {
      return std::nullopt;
    }
    location.ordinal = std::max(location.ordinal, 0);  // Managed memory may belong to no device.
    AddressRange range{location, start, size, location.context == nullptr && pool == nullptr};
    if (range.may_continue) {
      narrow_to_mapping(range, address);
    }
    return range;
  }

  Location primary(int ordinal) override {
    CUcontext context = nullptr;
    check(retain_primary_(&context, device_numbered(ordinal)), "open the GPU");
    return {ordinal, context};
  }

  std::optional<Location> location_of(NativeStream stream, Location primary) override {
    CUcontext context = nullptr;
    if (stream_context_(as_cuda_stream(stream), &context) != CUDA_SUCCESS || context == nullptr ||
        context == primary.context) {
      return std::nullopt;
    }
    const Saved saved = enter({0, context});
    const std::optional<int> ordinal = current_ordinal();
    leave(saved);
    if (!ordinal || (is_default(stream) && *ordinal != primary.ordinal)) {
      return std::nullopt;
    }
    return Location{*ordinal, context};
  }

  std::optional<int> current_ordinal() override {
    CUdevice device = 0;
    return context_device_(&device) == CUDA_SUCCESS ? std::optional<int>(device) : std::nullopt;
  }

  bool may_be_in_use(int ordinal) override {
    unsigned flags = 0;
    int active = 0;
    primary_state_(device_numbered(ordinal), &flags, &active);
    return active != 0;
  }

  std::optional<std::uint64_t> incarnation(Location location) noexcept override {
    unsigned long long id = 0;
    if (context_id_ != nullptr &&
        context_id_(static_cast<CUcontext>(location.context), &id) != CUDA_SUCCESS) {
      return std::nullopt;
    }
    return id;
  }

  Saved enter(Location location) override {
    check(push_(static_cast<CUcontext>(location.context)), "use the GPU's context");
    // Otherwise our calls would break a graph that another thread is capturing.
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    exchange_capture_mode_(&mode);
    return {.capture_mode = mode};
  }

  void leave(Saved saved) noexcept override {
    auto mode = static_cast<CUstreamCaptureMode>(saved.capture_mode);
    exchange_capture_mode_(&mode);
    CUcontext popped = nullptr;
    pop_(&popped);
  }

  std::byte* allocate(std::uint64_t size) override {
    CUdeviceptr address = 0;
    const CUresult result = allocate_(&address, size);
    std::size_t unused = 0;
    std::size_t total = 0;
    if (result != CUDA_SUCCESS && memory_info_(&unused, &total) == CUDA_SUCCESS &&
        (result == CUDA_ERROR_OUT_OF_MEMORY || size > total)) {
      fail_out_of_gpu_memory(size, unused, total);
    }
    check(result, "allocate GPU memory");
    return to_pointer(address);
  }

  void free(std::byte* data) noexcept override { free_(address_of(data)); }

  std::byte* pin(std::byte* data, std::uint64_t size) override {
    check(register_(data, size, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP),
          "pin host memory");
    CUdeviceptr on_device = 0;
    device_pointer_(&on_device, data, 0);
    return to_pointer(on_device);
  }

  void unpin(std::byte* data) noexcept override { unregister_(data); }

  std::optional<std::uint64_t> allocation_id(std::uintptr_t address) override {
    unsigned long long id = 0;
    check(attribute_(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, address), "identify GPU memory");
    return id;
  }

  IpcHandle export_ipc(std::uintptr_t start) override {
    CUipcMemHandle handle{};
    check(export_ipc_(&handle, start),
          "share this memory by CUDA IPC, which takes cudaMalloc memory but no pools or managed "
          "memory");
    return std::bit_cast<IpcHandle>(handle);
  }

  std::byte* open_ipc(const IpcHandle& handle) override {
    CUdeviceptr address = 0;
    check(open_ipc_(&address, std::bit_cast<CUipcMemHandle>(handle),
                    CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
          "map the owner's memory by CUDA IPC");
    return to_pointer(address);
  }

  void close_ipc(std::byte* data) noexcept override { close_ipc_(address_of(data)); }

  base::Fd export_segment(std::uintptr_t start) override {
    constexpr const char* action =
        "share this virtual GPU memory, whose segments must allow POSIX file descriptors";
    CUmemGenericAllocationHandle segment = 0;
    check(retain_segment_(&segment, to_pointer(start)), action);
    int fd = -1;
    const CUresult result =
        export_segment_(&fd, segment, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    release_segment_(segment);
    check(result, action);
    return base::Fd(fd);
  }

  std::byte* reserve(std::uint64_t size) override {
    CUdeviceptr address = 0;
    check(reserve_(&address, size, 0, 0, 0), "reserve addresses for the owner's memory");
    return to_pointer(address);
  }

  void map_segment(std::byte* at, std::uint64_t size, int fd, int ordinal) override {
    constexpr const char* action = "map the owner's virtual GPU memory";
    CUmemGenericAllocationHandle segment = 0;
    check(import_segment_(&segment, to_pointer(static_cast<CUdeviceptr>(fd)),
                          CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
          action);
    CUresult result = map_(address_of(at), size, 0, segment, 0);
    release_segment_(segment);
    check(result, action);
    CUmemAccessDesc access{};
    access.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    access.location.id = ordinal;
    access.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    result = set_access_(address_of(at), size, &access, 1);
    if (result != CUDA_SUCCESS) {
      unmap_(address_of(at), size);
    }
    check(result, action);
  }

  void unreserve(std::byte* data, std::uint64_t size, std::uint64_t mapped) noexcept override {
    if (mapped > 0) {
      unmap_(address_of(data), mapped);
    }
    unreserve_(address_of(data), size);
  }

  NativeStream create_stream() override {
    int lowest = 0;
    int highest = 0;
    priority_range_(&lowest, &highest);
    CUstream stream = nullptr;
    check(create_stream_(&stream, CU_STREAM_NON_BLOCKING, highest), "create a GPU stream");
    return stream;
  }

  void copy(NativeStream stream, const Copy& copy) override {
    check(copy_(address_of(copy.to), address_of(copy.from), copy.size, as_cuda_stream(stream)),
          "copy GPU memory");
  }

#if CUDA_VERSION >= 13000
  bool copy_batch(NativeStream stream, std::span<const Copy> copies) override {
    if (copy_batch_ == nullptr) {
      return false;
    }
    constexpr std::size_t most = 128;
    std::array<CUdeviceptr, most> to{};
    std::array<CUdeviceptr, most> from{};
    std::array<std::size_t, most> sizes{};
    CUmemcpyAttributes attributes{};
    attributes.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
    std::size_t first_with_attributes = 0;
    while (!copies.empty()) {
      const std::size_t count = std::min(copies.size(), most);
      for (std::size_t i = 0; i < count; ++i) {
        to.at(i) = address_of(copies[i].to);
        from.at(i) = address_of(copies[i].from);
        sizes.at(i) = copies[i].size;
      }
      check(copy_batch_(to.data(), from.data(), sizes.data(), count, &attributes,
                        &first_with_attributes, 1, as_cuda_stream(stream)),
            "copy GPU memory");
      copies = copies.subspan(count);
    }
    return true;
  }
#endif

  NativeModule load_kernels() override {
    if (copy_kernel_ptx[0] == '\0') {
      base::fail(ErrorCode::device_failure, "Yonder was built without a working nvcc");
    }
    CUmodule code = nullptr;
    // The driver compiles the PTX if it is older than the machine code, or the GPU is newer.
    if (load_module_(&code, copy_kernel_fatbin) != CUDA_SUCCESS) {
      check(load_module_(&code, copy_kernel_ptx), "load the copy kernel");
    }
    return code;
  }

  NativeKernel find_kernel(NativeModule code, const char* name) override {
    CUfunction kernel = nullptr;
    check(find_function_(&kernel, static_cast<CUmodule>(code), name), "find the copy kernel");
    return kernel;
  }

  void launch(NativeStream stream, NativeKernel kernel, Grid grid, void* argument) override {
    check(launch_(static_cast<CUfunction>(kernel), grid.blocks_x, grid.blocks_y, 1, grid.threads, 1,
                  1, 0, as_cuda_stream(stream), &argument, nullptr),
          "launch the copy kernel");
  }

  bool may_store() override { return write_value_ != nullptr; }

  bool store(NativeStream stream, std::byte* counter, std::uint64_t value) override {
    const CUresult result = write_value_(as_cuda_stream(stream), address_of(counter), value,
                                         CU_STREAM_WRITE_VALUE_DEFAULT);
    if (result == CUDA_ERROR_NOT_SUPPORTED) {
      return false;
    }
    check(result, "follow a GPU copy");
    return true;
  }

  NativeEvent create_event() override {
    CUevent event = nullptr;
    check(create_event_(&event, CU_EVENT_DISABLE_TIMING), "create a GPU event");
    return event;
  }

  void destroy_event(NativeEvent event) noexcept override {
    destroy_event_(static_cast<CUevent>(event));
  }

  void record(NativeStream stream, NativeEvent event) override {
    check(record_(static_cast<CUevent>(event), as_cuda_stream(stream)), "follow a GPU copy");
  }

  bool has_happened(NativeEvent event, NativeStream /*stream*/) override {
    return is_ready(query_event_(static_cast<CUevent>(event)));
  }

  bool is_capturing(NativeStream stream) override {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    check(is_capturing_(as_cuda_stream(stream), &status), "use the application's stream");
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
  }

  // A stream that has no work left takes a free hardware queue for its next, or else shares one.
  bool has_own_queue(NativeStream /*stream*/) override {
    constexpr auto under_mps = static_cast<CUdevice_attribute>(133);  // From CUDA 12.3 on.
    constexpr int usual_queues = 8;
    const std::string chosen = base::environment("CUDA_DEVICE_MAX_CONNECTIONS");
    return chosen.empty() ? value_of(under_mps, current_ordinal().value_or(0)) == 0
                          : std::strtol(chosen.c_str(), nullptr, 10) >= usual_queues;
  }

  Signal create_signal() override {
    // The word is not allocated by the driver, so that it stays safe to write after a device reset.
    auto* word =
        static_cast<std::uint64_t*>(::operator new(page_size(), std::align_val_t(page_size())));
    *word = 0;
    return {word, pin(reinterpret_cast<std::byte*>(word), page_size())};
  }

  void await(NativeStream stream, Signal signal, std::uint64_t value) override {
    check(wait_value_ == nullptr ? CUDA_ERROR_NOT_SUPPORTED
                                 : wait_value_(as_cuda_stream(stream), address_of(signal.on_device),
                                               value, CU_STREAM_WAIT_VALUE_GEQ),
          "make the stream wait");
  }

  bool is_idle(NativeStream stream) override {
    return is_ready(query_stream_(as_cuda_stream(stream)));
  }

  void synchronize(NativeStream stream) override {
    check(synchronize_(as_cuda_stream(stream)), "finish a GPU copy");
  }

  void make_copies_synchronous(std::uintptr_t address) noexcept override {
    const unsigned on = 1;
    // Virtual memory has no such attribute, so there it takes a flag of the whole context.
    constexpr unsigned sync_memops = 0x80;  // CU_CTX_SYNC_MEMOPS, from CUDA 12.1 on.
    unsigned flags = 0;
    if (set_attribute_(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, address) ==
            CUDA_ERROR_NOT_SUPPORTED &&
        set_context_flags_ != nullptr && context_flags_(&flags) == CUDA_SUCCESS) {
      set_context_flags_(flags | sync_memops);
    }
  }

  DmaBuf export_dmabuf(const std::byte* data, std::uint64_t size) override {
    const std::uint64_t offset = address_of(data) % page_size();
    // CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE, which only some drivers and platforms take.
    constexpr unsigned long long through_pcie = 1;
    for (const unsigned long long flags : {through_pcie, 0ULL}) {
      int fd = -1;
      if (export_range_ != nullptr &&
          export_range_(&fd, address_of(data) - offset, round_up(offset + size, page_size()),
                        CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, flags) == CUDA_SUCCESS) {
        return {base::Fd(fd), offset};
      }
    }
    return {};
  }

  bool needs_rdma_flush(int ordinal) override {
    return flush_ != nullptr &&
           value_of(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED, ordinal) != 0 &&
           value_of(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING, ordinal) <
               CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER &&
           (value_of(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS, ordinal) &
            CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST) != 0;
  }

  void flush_rdma_writes() override {
    check(flush_(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
                 CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER),
          "flush a NIC's writes to the GPU");
  }

 private:
  /// For virtual memory the driver reports the whole reservation, which may have holes. This
  /// narrows it to the mapping that contains `address`.
  void narrow_to_mapping(AddressRange& range, std::uintptr_t address) const {
    CUdeviceptr start = 0;
    std::size_t size = 0;
    std::array names{CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR, CU_POINTER_ATTRIBUTE_MAPPING_SIZE};
    std::array<void*, names.size()> values{&start, &size};
    if (attributes_(names.size(), names.data(), values.data(), address) == CUDA_SUCCESS &&
        address - start < size) {
      range.start = start;
      range.size = size;
    }
  }

  [[nodiscard]] CUdevice device_numbered(int ordinal) const {
    CUdevice device = 0;
    check(get_device_(&device, ordinal), "open the GPU");
    return device;
  }

  /// Returns 0 if the driver does not know the attribute.
  [[nodiscard]] int value_of(CUdevice_attribute name, int ordinal) const {
    int value = 0;
    device_attribute_(&value, name, device_numbered(ordinal));
    return value;
  }

  [[nodiscard]] std::string explain(CUresult result) const {
    const char* name = nullptr;
    const char* text = nullptr;
    error_name_(result, &name);
    error_text_(result, &text);
    return name != nullptr && text != nullptr ? base::concat(text, " (", name, ")")
                                              : base::concat("CUDA error ", result);
  }

  void check(CUresult result, std::string_view action) const {
    if (result != CUDA_SUCCESS) {
      fail_call(action, explain(result), result == CUDA_ERROR_OUT_OF_MEMORY);
    }
  }

  bool is_ready(CUresult result) const {
    if (result != CUDA_ERROR_NOT_READY) {
      check(result, "finish a GPU copy");
    }
    return result == CUDA_SUCCESS;
  }

  SharedLibrary library_{cuda_stem, {"libcuda.so.1"}};
  YONDER_IMPORT(init_, cuInit);
  YONDER_IMPORT(error_name_, cuGetErrorName);
  YONDER_IMPORT(error_text_, cuGetErrorString);
  YONDER_IMPORT(device_count_, cuDeviceGetCount);
  YONDER_IMPORT(get_device_, cuDeviceGet);
  YONDER_IMPORT(device_attribute_, cuDeviceGetAttribute);
  YONDER_IMPORT(retain_primary_, cuDevicePrimaryCtxRetain);
  YONDER_IMPORT(primary_state_, cuDevicePrimaryCtxGetState);
  YONDER_IMPORT(context_device_, cuCtxGetDevice);
  YONDER_IMPORT(context_flags_, cuCtxGetFlags);
  YONDER_IMPORT(stream_context_, cuStreamGetCtx);
  YONDER_IMPORT(push_, cuCtxPushCurrent);
  YONDER_IMPORT(pop_, cuCtxPopCurrent);
  YONDER_IMPORT(exchange_capture_mode_, cuThreadExchangeStreamCaptureMode);
  YONDER_IMPORT(attribute_, cuPointerGetAttribute);
  YONDER_IMPORT(attributes_, cuPointerGetAttributes);
  YONDER_IMPORT(set_attribute_, cuPointerSetAttribute);
  YONDER_IMPORT(allocate_, cuMemAlloc);
  YONDER_IMPORT(free_, cuMemFree);
  YONDER_IMPORT(memory_info_, cuMemGetInfo);
  YONDER_IMPORT(register_, cuMemHostRegister);
  YONDER_IMPORT(unregister_, cuMemHostUnregister);
  YONDER_IMPORT(device_pointer_, cuMemHostGetDevicePointer);
  YONDER_IMPORT(export_ipc_, cuIpcGetMemHandle);
  YONDER_IMPORT(open_ipc_, cuIpcOpenMemHandle);
  YONDER_IMPORT(close_ipc_, cuIpcCloseMemHandle);
  YONDER_IMPORT(retain_segment_, cuMemRetainAllocationHandle);
  YONDER_IMPORT(release_segment_, cuMemRelease);
  YONDER_IMPORT(export_segment_, cuMemExportToShareableHandle);
  YONDER_IMPORT(import_segment_, cuMemImportFromShareableHandle);
  YONDER_IMPORT(reserve_, cuMemAddressReserve);
  YONDER_IMPORT(unreserve_, cuMemAddressFree);
  YONDER_IMPORT(map_, cuMemMap);
  YONDER_IMPORT(unmap_, cuMemUnmap);
  YONDER_IMPORT(set_access_, cuMemSetAccess);
  YONDER_IMPORT(priority_range_, cuCtxGetStreamPriorityRange);
  YONDER_IMPORT(create_stream_, cuStreamCreateWithPriority);
  YONDER_IMPORT(query_stream_, cuStreamQuery);
  YONDER_IMPORT(synchronize_, cuStreamSynchronize);
  YONDER_IMPORT(copy_, cuMemcpyAsync);
  YONDER_IMPORT(load_module_, cuModuleLoadData);
  YONDER_IMPORT(find_function_, cuModuleGetFunction);
  YONDER_IMPORT(launch_, cuLaunchKernel);
  YONDER_IMPORT(create_event_, cuEventCreate);
  YONDER_IMPORT(record_, cuEventRecord);
  YONDER_IMPORT(query_event_, cuEventQuery);
  YONDER_IMPORT(destroy_event_, cuEventDestroy);
  YONDER_IMPORT(is_capturing_, cuStreamIsCapturing);
  YONDER_IMPORT(device_name_, cuDeviceGetName);
  YONDER_IMPORT(bus_id_, cuDeviceGetPCIBusId);
  YONDER_IMPORT(driver_version_, cuDriverGetVersion);
  YONDER_IMPORT_IF_PRESENT(loading_mode_, cuModuleGetLoadingMode);
  YONDER_IMPORT_IF_PRESENT(wait_value_, cuStreamWaitValue64);
  YONDER_IMPORT_IF_PRESENT(write_value_, cuStreamWriteValue64);
  YONDER_IMPORT_IF_PRESENT(export_range_, cuMemGetHandleForAddressRange);
  YONDER_IMPORT_IF_PRESENT(flush_, cuFlushGPUDirectRDMAWrites);
  CUresult (*const set_context_flags_)(unsigned) =
      library_.find<CUresult(unsigned)>("cuCtxSetFlags");
#if CUDA_VERSION >= 13000
  YONDER_IMPORT_IF_PRESENT(copy_batch_, cuMemcpyBatchAsync);
#endif
#if CUDA_VERSION >= 12000
  YONDER_IMPORT_IF_PRESENT(context_id_, cuCtxGetId);
#else
  CUresult (*const context_id_)(CUcontext, unsigned long long*) = nullptr;
#endif
};

}  // namespace

constinit const Vendor cuda_vendor{
    Memory::Kind::cuda, "CUDA", cuda_stem,
    []() -> std::unique_ptr<Driver> { return std::make_unique<Cuda>(); }};

}  // namespace yonder::memory::gpu

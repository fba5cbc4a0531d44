// The calls of CUDA's runtime that libfabric's tcp, sockets, shm and verbs make, on the driver.
//
// libfabric would load libcudart.so, which only the CUDA Toolkit installs. Python's packages bring
// the runtime under other names, or not at all, whereas every host with a GPU has the driver.
// The driver and the runtime give the same numbers to their errors and flags.

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <pthread.h>

#define FUNCTIONS(X)          \
  X(cuInit)                   \
  X(cuGetErrorName)           \
  X(cuGetErrorString)         \
  X(cuDeviceGetCount)         \
  X(cuDevicePrimaryCtxRetain) \
  X(cuCtxGetCurrent)          \
  X(cuCtxSetCurrent)          \
  X(cuMemcpy)                 \
  X(cuMemHostRegister)        \
  X(cuMemHostUnregister)      \
  X(cuIpcGetMemHandle)        \
  X(cuIpcOpenMemHandle)       \
  X(cuIpcCloseMemHandle)

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is the member's name
#define DECLARE(name) __typeof__(name)* name;
static struct { FUNCTIONS(DECLARE) } driver;

static CUresult init_result;

// libfabric has loaded the driver before it calls anything here. FIND's argument has been through
// the header's renaming macros by the time that it is quoted.
static void load(void) {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
#define QUOTE(name) #name
#define FIND(name) *(void**)&driver.name = dlsym(library, QUOTE(name));
  FUNCTIONS(FIND)
  init_result = driver.cuInit(0);
}

static CUresult start(void) {
  static pthread_once_t loading = PTHREAD_ONCE_INIT;
  pthread_once(&loading, load);
  return init_result;
}

// As in the runtime, a thread that has no context gets that of the first GPU.
static CUresult enter_context(void) {
  CUcontext context = NULL;
  CUresult result = start() == CUDA_SUCCESS ? driver.cuCtxGetCurrent(&context) : init_result;
  if (result != CUDA_SUCCESS || context != NULL) {
    return result;
  }
  result = driver.cuDevicePrimaryCtxRetain(&context, 0);
  return result == CUDA_SUCCESS ? driver.cuCtxSetCurrent(context) : result;
}

#define RETURN_IN_CONTEXT(call)             \
  const CUresult entered = enter_context(); \
  return (cudaError_t)(entered == CUDA_SUCCESS ? driver.call : entered)

cudaError_t cudaGetDeviceCount(int* count) {
  return (cudaError_t)(start() == CUDA_SUCCESS ? driver.cuDeviceGetCount(count) : init_result);
}

// These two are called only after another has failed, so the driver has been loaded.
const char* cudaGetErrorName(cudaError_t error) {
  const char* name = NULL;
  return driver.cuGetErrorName((CUresult)error, &name) == CUDA_SUCCESS ? name : "unknown";
}

const char* cudaGetErrorString(cudaError_t error) {
  const char* text = NULL;
  return driver.cuGetErrorString((CUresult)error, &text) == CUDA_SUCCESS ? text : "unknown";
}

// libfabric always leaves the direction for the driver to find.
cudaError_t cudaMemcpy(void* dst, const void* src, size_t count, enum cudaMemcpyKind kind) {
  (void)kind;
  RETURN_IN_CONTEXT(cuMemcpy((CUdeviceptr)dst, (CUdeviceptr)src, count));
}

// A process that sees no GPU has nothing to pin memory for, and its endpoints must still open.
cudaError_t cudaHostRegister(void* ptr, size_t size, unsigned int flags) {
  if (start() != CUDA_SUCCESS) {
    return cudaSuccess;
  }
  RETURN_IN_CONTEXT(cuMemHostRegister(ptr, size, flags));
}

cudaError_t cudaHostUnregister(void* ptr) {
  if (start() != CUDA_SUCCESS) {
    return cudaSuccess;
  }
  RETURN_IN_CONTEXT(cuMemHostUnregister(ptr));
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* devPtr) {
  RETURN_IN_CONTEXT(cuIpcGetMemHandle((CUipcMemHandle*)handle, (CUdeviceptr)devPtr));
}

cudaError_t cudaIpcOpenMemHandle(void** devPtr, cudaIpcMemHandle_t handle, unsigned int flags) {
  const union {
    cudaIpcMemHandle_t runtime;
    CUipcMemHandle driver;
  } same = {handle};
  RETURN_IN_CONTEXT(cuIpcOpenMemHandle((CUdeviceptr*)devPtr, same.driver, flags));
}

cudaError_t cudaIpcCloseMemHandle(void* devPtr) {
  RETURN_IN_CONTEXT(cuIpcCloseMemHandle((CUdeviceptr)devPtr));
}

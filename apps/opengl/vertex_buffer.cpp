#include "opengl/vertex_buffer.hpp"

#include <EGL/egl.h>
#include <EGL/eglext.h>
#include <cuda_gl_interop.h>
#include <cuda_runtime_api.h>

#include <array>
#include <span>
#include <stdexcept>
#include <string>

namespace {

void check(cudaError_t result, const std::string& action) {
  if (result != cudaSuccess) {
    throw std::runtime_error("cannot " + action + ": " + cudaGetErrorString(result));
  }
}

void require(bool holds, const std::string& action) {
  if (!holds) {
    throw std::runtime_error("cannot " + action + ": EGL error " + std::to_string(eglGetError()));
  }
}

EGLDisplay display_of(int cuda_device) {
  const auto list =
      reinterpret_cast<PFNEGLQUERYDEVICESEXTPROC>(eglGetProcAddress("eglQueryDevicesEXT"));
  const auto query = reinterpret_cast<PFNEGLQUERYDEVICEATTRIBEXTPROC>(
      eglGetProcAddress("eglQueryDeviceAttribEXT"));
  std::array<EGLDeviceEXT, 32> devices{};
  EGLint count = 0;
  if (list == nullptr || query == nullptr ||
      list(devices.size(), devices.data(), &count) == EGL_FALSE) {
    throw std::runtime_error("EGL does not know any device; install NVIDIA's EGL driver");
  }
  for (EGLDeviceEXT device : std::span(devices).first(count)) {
    if (EGLAttrib number = -1;
        query(device, EGL_CUDA_DEVICE_NV, &number) != EGL_FALSE && number == cuda_device) {
      return eglGetPlatformDisplay(EGL_PLATFORM_DEVICE_EXT, device, nullptr);
    }
  }
  throw std::runtime_error("EGL does not know the CUDA device; install NVIDIA's EGL driver");
}

}  // namespace

void use_headless_opengl(int device) {
  if (eglGetCurrentContext() != EGL_NO_CONTEXT) {
    return;
  }
  check(cudaSetDevice(device), "use the CUDA device");
  EGLDisplay display = display_of(device);
  require(eglInitialize(display, nullptr, nullptr) != EGL_FALSE &&
              eglBindAPI(EGL_OPENGL_API) != EGL_FALSE,
          "start OpenGL");
  const std::array<EGLint, 5> wanted{EGL_SURFACE_TYPE, EGL_PBUFFER_BIT, EGL_RENDERABLE_TYPE,
                                     EGL_OPENGL_BIT, EGL_NONE};
  EGLConfig configuration = nullptr;
  EGLint count = 0;
  require(
      eglChooseConfig(display, wanted.data(), &configuration, 1, &count) != EGL_FALSE && count == 1,
      "find a configuration");
  // Drawing needs a surface even when no pixel is drawn.
  const std::array<EGLint, 5> size{EGL_WIDTH, 1, EGL_HEIGHT, 1, EGL_NONE};
  EGLSurface surface = eglCreatePbufferSurface(display, configuration, size.data());
  EGLContext context = eglCreateContext(display, configuration, EGL_NO_CONTEXT, nullptr);
  require(
      context != EGL_NO_CONTEXT && eglMakeCurrent(display, surface, surface, context) != EGL_FALSE,
      "create an OpenGL context");
}

VertexBuffer::VertexBuffer(std::uint64_t size) {
  glCreateBuffers(1, &name_);
  glNamedBufferData(name_, static_cast<GLsizeiptr>(size), nullptr, GL_DYNAMIC_COPY);
  check(cudaGraphicsGLRegisterBuffer(&resource_, name_, cudaGraphicsRegisterFlagsNone),
        "share the buffer with CUDA");
}

VertexBuffer::~VertexBuffer() {
  if (mapped_) {
    cudaGraphicsUnmapResources(1, &resource_);
  }
  cudaGraphicsUnregisterResource(resource_);
  glDeleteBuffers(1, &name_);
}

yonder::Span VertexBuffer::map() {
  check(cudaGraphicsMapResources(1, &resource_), "map the buffer");
  mapped_ = true;
  // Mapping orders only this stream after OpenGL, and peers read on others.
  check(cudaStreamSynchronize(nullptr), "wait for OpenGL");
  void* data = nullptr;
  std::size_t size = 0;
  check(cudaGraphicsResourceGetMappedPointer(&data, &size, resource_), "find the mapped buffer");
  return {data, size};
}

void VertexBuffer::unmap() {
  mapped_ = false;
  check(cudaGraphicsUnmapResources(1, &resource_), "unmap the buffer");
}

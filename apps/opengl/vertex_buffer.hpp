#pragma once

#include <cstdint>
#include <yonder/span.hpp>

struct cudaGraphicsResource;

/// Makes an OpenGL context on that CUDA device current, without a display. Later calls do nothing.
void use_headless_opengl(int device);

/// An OpenGL buffer that CUDA can map.
class VertexBuffer {
 public:
  explicit VertexBuffer(std::uint64_t size);
  VertexBuffer(const VertexBuffer&) = delete;
  VertexBuffer& operator=(const VertexBuffer&) = delete;
  ~VertexBuffer();

  [[nodiscard]] unsigned name() const { return name_; }

  /// Returns once OpenGL's work on it has finished. The address may differ each time.
  yonder::Span map();
  void unmap();

 private:
  unsigned name_ = 0;
  cudaGraphicsResource* resource_ = nullptr;
  bool mapped_ = false;
};

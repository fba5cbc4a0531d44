// Renders frames into an OpenGL vertex buffer, while a second process reads and checks each one.
//
// The rule: map, then expose; close, then unmap. The pointer is valid only while the buffer is
// mapped, and once the region is closed no peer touches it.

#include <GL/gl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <iostream>
#include <string>
#include <vector>
#include <yonder/yonder.hpp>

#include "opengl/vertex_buffer.hpp"

namespace {

using Vertex = std::array<float, 4>;

constexpr int frames = 60;
constexpr int side = 512;
constexpr std::size_t vertices = std::size_t{side} * side;
constexpr auto timeout = std::chrono::seconds(30);

constexpr const char* shader = R"(#version 330
uniform int frame;
out vec4 point;
void main() {
  int x = gl_VertexID % 512, y = gl_VertexID / 512;
  point = vec4(x, y, (x * y + frame * 7) % 1000, frame);
})";

Vertex expected_vertex(int index, int frame) {
  const int x = index % side;
  const int y = index / side;
  return {static_cast<float>(x), static_cast<float>(y),
          static_cast<float>((x * y + frame * 7) % 1000), static_cast<float>(frame)};
}

yonder::Notification next_notification(const yonder::Context& context) {
  std::optional<yonder::Notification> notification = context.receive(timeout);
  if (!notification) {
    throw std::runtime_error("the other process has gone quiet");
  }
  return std::move(*notification);
}

/// Has the shader's output go to the buffer, and returns the location of `frame`.
GLint prepare_drawing(const VertexBuffer& buffer) {
  const GLuint stage = glCreateShader(GL_VERTEX_SHADER);
  glShaderSource(stage, 1, &shader, nullptr);
  glCompileShader(stage);
  const GLuint program = glCreateProgram();
  glAttachShader(program, stage);
  const char* output = "point";
  glTransformFeedbackVaryings(program, 1, &output, GL_INTERLEAVED_ATTRIBS);
  glLinkProgram(program);
  glUseProgram(program);
  GLuint attributes = 0;
  glGenVertexArrays(1, &attributes);
  glBindVertexArray(attributes);
  glBindBufferBase(GL_TRANSFORM_FEEDBACK_BUFFER, 0, buffer.name());
  glEnable(GL_RASTERIZER_DISCARD);
  if (glGetError() != GL_NO_ERROR) {
    throw std::runtime_error("OpenGL refused the shader");
  }
  return glGetUniformLocation(program, "frame");
}

void read_frames(const std::string& address) {
  const yonder::Context context;
  const yonder::Peer renderer = context.connect(address);
  const yonder::Buffer copy = context.allocate(vertices * sizeof(Vertex), yonder::Memory::cuda());
  std::vector<Vertex> seen(vertices);
  yonder::Path path;
  for (int frame = 0; frame < frames; ++frame) {
    const yonder::RemoteRegion remote = renderer.open(next_notification(context).message);
    const yonder::Transfer read = remote.read(0, copy, {.notify = "read"});
    read.wait();
    path = read.path();
    yonder::copy(seen, copy);
    for (std::size_t i = 0; i < vertices; ++i) {
      if (seen[i] != expected_vertex(static_cast<int>(i), frame)) {
        throw std::runtime_error("frame " + std::to_string(frame) + " has a wrong vertex");
      }
    }
  }
  std::cout << "read and checked " << frames << " frames of " << vertices
            << " vertices\npath: " << to_string(path) << '\n';
}

int render_frames() {
  use_headless_opengl(0);
  VertexBuffer buffer(vertices * sizeof(Vertex));
  const GLint frame_number = prepare_drawing(buffer);

  const yonder::Context context({.listen = "127.0.0.1:0"});
  const pid_t child = fork();
  if (child == 0) {
    execl("/proc/self/exe", "gl_read", "--read-from", context.address().c_str(), nullptr);
    _exit(1);
  }
  const yonder::Peer reader = context.accept();

  for (int frame = 0; frame < frames; ++frame) {
    glUniform1i(frame_number, frame);
    glBeginTransformFeedback(GL_POINTS);
    glDrawArrays(GL_POINTS, 0, vertices);
    glEndTransformFeedback();

    yonder::Region region = context.expose("frame", buffer.map(), yonder::Access::read);
    reader.notify("frame").wait();
    next_notification(context);
    region.close();
    buffer.unmap();
  }
  int status = 1;
  waitpid(child, &status, 0);
  return status == 0 ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc == 3 && std::string(argv[1]) == "--read-from") {
    read_frames(argv[2]);
    return 0;
  }
  if (argc > 1) {
    std::cerr << "Usage: gl_read\n";
    return 2;
  }
  return render_frames();
} catch (const std::exception& error) {
  std::cerr << "gl_read: " << error.what() << '\n';
  return 1;
}

// Exposes a greeting in GPU memory, for gpu_read_client to read.

#include <chrono>
#include <exception>
#include <iostream>
#include <string>
#include <yonder/yonder.hpp>

int main(int argc, char** argv) try {
  using namespace std::chrono_literals;
  if (argc > 2 || (argc == 2 && argv[1][0] == '-')) {
    std::cerr << "Usage: gpu_read_server [HOST:PORT]\n";
    return 2;
  }

  const yonder::Memory gpu = yonder::Memory::best_gpu();
  if (gpu == yonder::Memory::sim()) {
    std::cout << "no GPU found: using simulated GPU memory (sim)\n";
  }

  const yonder::Context context({.listen = argc == 2 ? argv[1] : "127.0.0.1:7471"});
  const yonder::Buffer buffer = context.allocate(4096, gpu);
  std::string greeting = "Hello from the server's " + to_string(gpu) + " memory!";
  greeting.resize(buffer.size());
  yonder::copy(buffer, greeting);

  const yonder::Region region = context.expose("greeting", buffer, yonder::Access::read);
  std::cout << "listening on " << context.address() << std::endl;

  // The client's read needs no call here. These only tell when it has come and gone.
  const yonder::Peer client = context.accept(yonder::Duration::max());
  while (!client.wait_for_disconnect(1h)) {
  }

  std::string afterwards(buffer.size(), '\0');
  yonder::copy(afterwards, buffer);
  const bool intact = afterwards == greeting;
  std::cout << "buffer " << (intact ? "intact: " : "changed: ") << afterwards.c_str() << '\n';
  return intact ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "gpu_read_server: " << error.what() << '\n';
  return 1;
}

// Reads gpu_read_server's greeting from its GPU memory into this process's GPU memory.

#include <exception>
#include <iostream>
#include <string>
#include <yonder/yonder.hpp>

int main(int argc, char** argv) try {
  if (argc > 2 || (argc == 2 && argv[1][0] == '-')) {
    std::cerr << "Usage: gpu_read_client [HOST:PORT]\n";
    return 2;
  }

  const yonder::Memory gpu = yonder::Memory::best_gpu();
  if (gpu == yonder::Memory::sim()) {
    std::cout << "no GPU found: using simulated GPU memory (sim)\n";
  }

  const yonder::Context context;
  const yonder::Peer server = context.connect(argc == 2 ? argv[1] : "127.0.0.1:7471");
  const yonder::RemoteRegion remote = server.open("greeting");
  const yonder::Buffer buffer = context.allocate(remote.size(), gpu);

  const yonder::Transfer transfer = remote.read(0, buffer);
  transfer.wait();

  // A kernel could use the bytes now. Printing them takes a copy to the host.
  std::string greeting(buffer.size(), '\0');
  yonder::copy(greeting, buffer);
  std::cout << "read " << buffer.size() << " bytes into " << to_string(gpu)
            << " memory: " << greeting.c_str() << "\npath: " << to_string(transfer.path()) << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << "gpu_read_client: " << error.what() << '\n';
  return 1;
}

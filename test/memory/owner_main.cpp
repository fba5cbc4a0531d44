// The other side of test::Owner. Its standard input is a socket.
#include <sys/socket.h>
#include <unistd.h>

#include <iostream>
#include <memory>
#include <vector>

#include "memory/lookup.hpp"
#include "owner.hpp"
#include "pattern.hpp"

namespace {

using namespace yonder;  // NOLINT(google-build-using-namespace)

// Static, so that they are destroyed after the GPU runtime has been torn down.
std::vector<std::shared_ptr<std::byte>> allocations;
std::shared_ptr<std::byte> slot;
std::shared_ptr<void> pin;
std::unique_ptr<memory::Stream> stream;

void serve(Memory kind) {
  memory::Allocator& allocator = memory::allocator(kind);
  memory::test::Request request{};
  while (recv(STDIN_FILENO, &request, sizeof request, 0) > 0) {
    if (request.free_earlier != 0) {
      allocations.clear();
    }
    std::byte* data = allocations.emplace_back(allocator.allocate(request.size)).get();
    const base::Bytes bytes = memory::test::random_bytes(request.size, request.seed);
    copy({data, request.size}, bytes);

    const memory::Share share =
        allocator.share(data + request.offset, request.size - request.offset);
    base::Bytes reply;
    base::Writer(reply).blob(share.handle).put(share.offset);
    send(STDIN_FILENO, reply.data(), reply.size(), MSG_NOSIGNAL);
  }
}

void leave_a_copy_running(memory::Device& device) {
  slot = memory::host().allocate(1);
  pin = device.pin(slot.get(), 1);
  stream = device.open_stream();
  stream->copy({slot.get(), allocations.at(0).get(), 1});
}

}  // namespace

int main(int argc, char** argv) try {
  const Memory kind = Memory::parse(argc > 1 ? argv[1] : "");
  serve(kind);
  if (kind != Memory::host()) {
    leave_a_copy_running(memory::device(kind));
  }
  return 0;
} catch (const std::exception& failure) {
  std::cerr << "memory-owner: " << failure.what() << '\n';
  return 1;
}

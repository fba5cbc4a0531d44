// Fills a peer's array: through a pointer where the peer's memory can be mapped, else with a write.

#include <cstdint>
#include <exception>
#include <iostream>
#include <numeric>
#include <span>
#include <vector>
#include <yonder/yonder.hpp>

namespace {

void count_up(std::span<std::uint32_t> array) { std::iota(array.begin(), array.end(), 0); }

void fill(const yonder::RemoteRegion& remote) {
  const std::size_t count = remote.size() / sizeof(std::uint32_t);
  // A mapping of GPU memory would be for kernels.
  const bool on_host = remote.descriptor().memory == yonder::Memory::host();
  const yonder::Mapping mapping = remote.map();
  if (mapping && on_host && remote.descriptor().access == yonder::Access::read_write) {
    count_up({reinterpret_cast<std::uint32_t*>(mapping.data()), count});
    std::cout << "filled " << count << " numbers through a pointer\n";
  } else {
    std::vector<std::uint32_t> array(count);
    count_up(array);
    remote.write(0, array).wait();
    std::cout << "filled " << count << " numbers with a write: "
              << (mapping ? "the memory is on a GPU" : mapping.reason()) << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "Usage: map_fill HOST:PORT NAME\nThe owner can be 'yonder serve --writable'.\n";
    return 2;
  }
  const yonder::Context context;
  fill(context.connect(argv[1]).open(argv[2]));
  return 0;
} catch (const std::exception& error) {
  std::cerr << "map_fill: " << error.what() << '\n';
  return 1;
}

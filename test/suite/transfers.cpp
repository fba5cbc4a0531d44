// Contiguous reads and writes.
#include <sys/mman.h>

#include <array>
#include <fstream>

#include "support/cuda_checker.hpp"
#include "support/suite.hpp"

namespace yonder::test {
namespace {

/// Reads and then writes each size, at odd offsets on both sides.
void check_sizes(Memory remote_memory, Memory local_memory, const std::vector<std::uint64_t>& sizes,
                 Origin origin = Origin::buffer) {
  const Link link;
  const BlockSpec owned{.memory = remote_memory, .size = sizes.back() + 64, .origin = origin};
  const RemoteRegion remote = link.share("data", owned);
  Bytes model = owned.contents.bytes(owned.size);
  std::uint64_t turn = 0;
  for (const std::uint64_t size : sizes) {
    const std::uint64_t offset = turn++ * 13 % 64;
    CAPTURE(size, offset);
    const std::span<std::byte> modelled = std::span(model).subspan(offset, size);
    const Block local(link.context, {local_memory, size, Pattern::fresh(), origin, turn * 5 % 16});
    remote.read(offset, local.span()).wait();
    REQUIRE(compare(local.bytes(), modelled) == kSame);

    const Pattern written = Pattern::fresh();
    local.fill(written);
    remote.write(offset, local.span()).wait();
    written.generate(modelled);
    REQUIRE(compare(link.owner.bytes("data"), model) == kSame);
    REQUIRE(local.compare(written) == kSame);
  }
}

std::uint64_t available_host_memory() {
  std::ifstream table("/proc/meminfo");
  std::uint64_t available = 0;
  for (std::string word; table >> word && word != "MemAvailable:";) {
  }
  table >> available;
  available *= kKiB;
  std::uint64_t limit = 0;
  return std::ifstream("/sys/fs/cgroup/memory.max") >> limit && limit < available ? limit
                                                                                  : available;
}

TEST_CASE("Buffers are read and written", "[core][transfers]") {
  each_pairing([](Memory remote, Memory local) { check_sizes(remote, local, {0, 1, 70'001}); });
}

TEST_CASE("The caller's own memory is read and written", "[core][transfers]") {
  each_pairing([](Memory remote, Memory local) {
    check_sizes(remote, local, {0, 7, 70'001}, Origin::caller);
  });
}

TEST_CASE("Sizes around a page arrive whole", "[transfers]") {
  each_pairing([](Memory remote, Memory local) {
    check_sizes(remote, local, {2, 3, 8, 63, 255, 257, 4095, 4096, 4097, 65'535, 65'537});
  });
}

TEST_CASE("Sizes around a mebibyte arrive whole", "[transfers]") {
  each_pairing([](Memory remote, Memory local) {
    check_sizes(remote, local, {kMiB - 1, kMiB, kMiB + 1});
  });
}

TEST_CASE("Sizes past a message limit arrive whole", "[transfers]") {
  each_pairing([](Memory remote, Memory local) {
    // Soft-RoCE's limit is 8 MiB.
    check_sizes(remote, local, {scaled(24, 8) * kMiB + 4099});
  });
}

TEST_CASE("Large blocks of the caller's own memory arrive whole", "[transfers]") {
  each_memory([](Memory memory) {
    check_sizes(memory, memory, {scaled(12, 8) * kMiB + 1}, Origin::caller);
  });
}

TEST_CASE("Sizes and offsets past 4 GiB arrive whole", "[transfers][huge]") {
  each_memory([](Memory memory) {
    if (is_slow()) return skip("4 GiB takes too long under emulation");
    if (available_host_memory() < 10 * kGiB) return skip("4 GiB twice needs 10 GiB of free memory");
    const Link link;
    const BlockSpec owned{memory, 4 * kGiB + kMiB + 3};
    const RemoteRegion remote = link.share("data", owned);
    REQUIRE(remote.size() == owned.size);

    const std::uint64_t far = 4 * kGiB + 17;
    const Block small(link.context, {memory, 4099});
    remote.read(far, small.span()).wait();
    CHECK(small.compare(owned.contents.from(far)) == kSame);

    const Block large(link.context, {memory, owned.size});
    remote.read(0, large.span()).wait();
    CHECK(large.compare(owned.contents) == kSame);

    // The large write leaves a hole for the small one, so each must land where it should.
    const Pattern written = Pattern::fresh();
    large.fill(written);
    const std::uint64_t rest = owned.size - far;
    Batch tail;
    tail.add(remote, large.span(), std::array{Piece{far + 99, far + 99, rest - 99}});
    link.peer.write(tail).wait();
    remote.write(far, large.subspan(far, 99)).wait();
    remote.write(0, large.subspan(0, far)).wait();
    CHECK(link.owner.compare("data", written) == kSame);
  });
}

TEST_CASE("Empty regions and empty transfers work", "[transfers]") {
  each_memory([](Memory memory) {
    const Link link;
    const RemoteRegion empty = link.share("empty", {memory, 0});
    CHECK(empty.size() == 0);
    CHECK(outcome_of(empty.read(0, Span())).succeeded());
    CHECK(outcome_of(empty.write(0, ConstSpan())).succeeded());
    CHECK(outcome_of(link.share("data", {memory, 10}).read(10, Span())).succeeded());
    CHECK(link.context.allocate(0, memory).size() == 0);
  });
}

TEST_CASE("The stack and standard containers serve as local memory", "[core][transfers]") {
  each_memory([](Memory memory) {
    const Link link;
    const BlockSpec owned{memory, 999};
    const RemoteRegion remote = link.share("data", owned);

    std::array<std::byte, 1200> stack{};
    const Pattern guard = Pattern::fresh();
    guard.generate(stack);
    Bytes expected = guard.bytes(stack.size());
    owned.contents.generate(std::span(expected).subspan(101, owned.size));
    remote.read(0, {&stack[101], owned.size}).wait();
    CHECK(compare(stack, expected) == kSame);

    const std::string greeting = "a greeting from afar";
    std::string answer(greeting.size(), '?');
    remote.write(5, greeting).wait();
    remote.read(5, answer).wait();
    CHECK(answer == greeting);
  });
}

TEST_CASE("A read-only mapping is written from and exposed", "[transfers]") {
  each_memory([](Memory memory) {
    constexpr std::uint64_t kSize = 256 * kKiB;
    const std::shared_ptr<void> mapping(
        mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
        [](void* start) { munmap(start, kSize); });
    REQUIRE(mapping.get() != MAP_FAILED);
    const Pattern contents = Pattern::fresh();
    fill({mapping.get(), kSize}, contents);
    REQUIRE(mprotect(mapping.get(), kSize, PROT_READ) == 0);
    const ConstSpan read_only(mapping.get(), kSize);

    const Link link;
    link.share("data", {memory, kSize}).write(0, read_only).wait();
    CHECK(link.owner.compare("data", contents) == kSame);

    const Region region = link.context.expose("constant", read_only);
    link.owner.accept();
    CHECK_NOTHROW(link.owner.read("constant", memory, contents));
  });
}

TEST_CASE("Memory works before, while and after it is registered", "[core][transfers]") {
  each_memory([](Memory memory) {
    const Link link;
    const BlockSpec owned{Memory::host(), 20'001};
    const RemoteRegion remote = link.share("data", owned);
    const Block local(link.context, {memory, owned.size, Pattern::fresh(), Origin::caller, 3});
    const auto round_trip = [&] {
      const Pattern written = Pattern::fresh();
      local.fill(written);
      remote.write(0, local.span()).wait();
      CHECK(link.owner.compare("data", written) == kSame);
      local.fill(Pattern::fresh());
      remote.read(0, local.subspan(0, 77)).wait();
      remote.read(77, local.subspan(77, owned.size - 77)).wait();
      CHECK(local.compare(written) == kSame);
    };

    round_trip();
    {
      const Registration part = link.context.register_memory(local.subspan(50, 1000));
      round_trip();
      const Registration whole = link.context.register_memory(local.span());
      round_trip();
    }
    round_trip();
  });
}

TEST_CASE("A whole Buffer is exposed and filled", "[transfers]") {
  each_memory([](Memory memory) {
    const Link link;
    const Pattern contents = Pattern::fresh();
    const Buffer buffer = link.context.allocate(12'345, memory);
    CHECK(buffer.size() == 12'345);
    CHECK(buffer.memory() == memory);
    CHECK(Memory::of(buffer.data() + 12'344) == memory);
    link.share("data", {memory, buffer.size(), contents}).read(0, buffer).wait();
    CHECK(compare(buffer, contents) == kSame);

    const Region region = link.context.expose("copy", buffer, Access::read);
    link.owner.accept();
    CHECK_NOTHROW(link.owner.read("copy", memory, contents));
  });
}

TEST_CASE("A reader sees live bytes, not a mirror", "[transfers]") {
  each_pairing([](Memory remote_memory, Memory local_memory) {
    const Link link;
    const RemoteRegion remote = link.share("data", {remote_memory, 100'000}, Access::read);
    for (int round = 0; round < 3; ++round) {
      const Pattern latest = Pattern::fresh();
      link.owner.fill("data", latest);
      CHECK(read_and_compare(link.context, remote, latest, local_memory) == kSame);
    }
  });
}

TEST_CASE("A third process sees a completed write", "[transfers]") {
  each_memory([](Memory memory) {
    const Link link;
    const RemoteRegion remote = link.share("data", {memory, 300'000});
    const Partner third(connecting());
    third.connect(link.owner.address());
    const Block local(link.context, {Memory::host(), remote.size()});
    for (int round = 0; round < 5; ++round) {
      const Pattern written = Pattern::fresh();
      local.fill(written);
      remote.write(0, local.span()).wait();
      CHECK_NOTHROW(third.read("data", Memory::host(), written));
    }
  });
}

TEST_CASE("Memory that is mapped anew at the same address gives no old bytes", "[transfers]") {
  constexpr std::uint64_t kSize = 64 * kKiB;
  const Link link;
  link.owner.accept();
  const RemoteRegion remote = link.share("data", {Memory::host(), kSize});
  void* address = nullptr;
  for (int round = 0; round < 3; ++round) {
    address = mmap(address, kSize, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | (round > 0 ? MAP_FIXED : 0), -1, 0);
    REQUIRE(address != MAP_FAILED);
    const Span memory(address, kSize);
    const Pattern contents = Pattern::fresh();
    link.owner.fill("data", contents);
    remote.read(0, memory).wait();
    CHECK(compare(memory, contents) == kSame);
    const Region region = link.context.expose("mapped", memory, Access::read);
    CHECK_NOTHROW(link.owner.read("mapped", Memory::host(), contents));
  }
  munmap(address, kSize);
}

TEST_CASE("A kernel launched as a read completes sees no stale byte", "[transfers][kernel]") {
  each_memory_of(Memory::Kind::cuda, [](Memory memory) {
    const Link link;
    const BlockSpec even{memory, 256 * kMiB};
    const BlockSpec odd{memory, even.size};
    const std::array remotes{link.share("even", even), link.share("odd", odd)};
    const std::array expected{Block(link.context, even), Block(link.context, odd)};
    const Block local(link.context, {memory, even.size});
    const CudaChecker checker(link.context, memory);

    for (std::size_t round = 0; round < 40; ++round) {
      CAPTURE(round);
      const Transfer transfer = remotes[round % 2].read(0, local.span());
      transfer.wait();
      checker.launch(local.span(), expected[round % 2].span());
      REQUIRE(checker.differences() == 0);
    }
    // The kernel does notice the bytes of the round before.
    checker.launch(local.span(), expected[0].span());
    CHECK(checker.differences() == even.size / 8);
  });
}

}  // namespace
}  // namespace yonder::test

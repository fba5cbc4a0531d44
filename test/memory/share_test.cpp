#include "helpers.hpp"
#include "owner.hpp"

namespace yonder::memory::test {

TEST_CASE("another process's memory can be mapped, once, and the owner exits cleanly") {
  constexpr std::uint64_t size = 3 * MiB + 5;
  constexpr std::uint64_t offset = 4099;
  const base::Bytes expected = slice(random_bytes(size, 1), offset, size - offset);
  for (const Memory memory : memories()) {
    CAPTURE(to_string(memory));
    Owner owner(memory);
    const Share share = owner.share(size, 1, offset);
    CHECK(share.offset == offset);
    for (int round = 0; round < 2; ++round) {
      auto whole = allocator(memory).map({share.handle, 0}, size);
      const auto part = allocator(memory).map(share, size - offset);
      CHECK(part.get() == whole.get() + offset);
      whole.reset();
      CHECK(Memory::of(part.get()) == memory);
      CHECK(cpu_can_read(part.get()) == (memory == Memory::host()));
      CHECK(!cpu_can_write(part.get()));
      CHECK(holds(part.get(), expected));
    }
    CHECK(owner.exit() == 0);
  }
}

TEST_CASE("many small allocations can be mapped side by side, and gathered from") {
  for (const Memory memory : devices()) {
    CAPTURE(to_string(memory));
    Device& gpu = device(memory);
    Owner owner(memory);
    const auto target = gpu.allocate(20 * KiB);
    std::vector<std::shared_ptr<const std::byte>> mappings;
    std::vector<Copy> copies;
    base::Bytes expected;
    for (std::uint64_t seed = 0; seed < 20; ++seed) {
      mappings.push_back(gpu.map(owner.share(KiB, seed), KiB));
      copies.push_back({target.get() + seed * KiB, mappings.back().get(), KiB});
      base::Writer(expected).raw(random_bytes(KiB, seed));
    }
    run_list(gpu, copies);
    CHECK(holds(target.get(), expected));

    mappings.erase(mappings.begin(), mappings.end() - 1);
    CHECK(holds(mappings.back().get(), random_bytes(KiB, 19)));
  }
}

TEST_CASE("a new allocation at an old address has a new handle") {
  for (const Memory memory : memories()) {
    Owner owner(memory);
    for (const std::uint64_t size : {KiB, 4 * MiB}) {
      CAPTURE(to_string(memory), size);
      const Share first = owner.replace(size, 1);
      const auto old_mapping = allocator(memory).map(first, size);
      const Share second = owner.replace(size, 2);
      CHECK((first.handle != second.handle));
      CHECK(holds(allocator(memory).map(second, size).get(), random_bytes(size, 2)));
    }
  }
}

TEST_CASE("a mapping is safe to read after its owner has freed it or died") {
  for (const Memory memory : memories()) {
    CAPTURE(to_string(memory));
    Owner owner(memory);
    const auto freed = allocator(memory).map(owner.share(4 * MiB, 1), 4 * MiB);
    const auto orphaned = allocator(memory).map(owner.replace(4 * MiB, 2), 4 * MiB);
    const Share never_mapped = owner.share(4 * MiB, 3);
    CHECK(!holds(freed.get(), random_bytes(4 * MiB, 2)));
    owner.kill();
    CHECK(holds(orphaned.get(), random_bytes(4 * MiB, 2)));
    CHECK(failure_of([&] { allocator(memory).map(never_mapped, 1); }) != "no error");
  }
}

TEST_CASE("bad handles and ranges fail, and the next good one works") {
  constexpr std::uint64_t size = 4 * MiB;
  for (const Memory memory : memories()) {
    CAPTURE(to_string(memory));
    Owner owner(memory);
    const Share good = owner.share(size, 1);
    const auto map = [&](const base::Bytes& handle, std::uint64_t offset, std::uint64_t length) {
      return failure_of([&] { allocator(memory).map({handle, offset}, length); });
    };
    CHECK(contains(map(good.handle, 1, size), "out_of_range"));
    CHECK(contains(map(good.handle, ~std::uint64_t{0}, 2), "out_of_range"));
    CHECK(contains(map({}, 0, 1), "incompatible_peer"));
    CHECK(contains(map(slice(good.handle, 0, good.handle.size() - 1), 0, 1), "incompatible_peer"));
    CHECK(contains(map(base::Bytes(good.handle.size()), 0, 1), "incompatible_peer"));
    for (const Memory other : memories()) {
      if (other != memory) {
        CHECK(failure_of([&] { allocator(other).map(good, 1); }) != "no error");
      }
    }
    CHECK(holds(allocator(memory).map(good, size).get(), random_bytes(size, 1)));
  }
}

TEST_CASE("a process can map its own allocations") {
  const base::Bytes bytes = random_bytes(1000, 1);
  for (const Memory memory : memories()) {
    CAPTURE(to_string(memory));
    Allocator& source = allocator(memory);
    const auto data = allocate_with(memory, bytes);
    CHECK(holds(source.map(source.share(data.get() + 7, 900), 900).get(), slice(bytes, 7, 900)));
    CHECK(contains(failure_of([&] { source.share(data.get() + 1, 1000); }), "invalid_argument"));
    CHECK(contains(failure_of([&] { source.share(bytes.data(), 1); }), "invalid_argument"));
  }
}

}  // namespace yonder::memory::test

#include <algorithm>
#include <limits>
#include <set>

#include "helpers.hpp"

namespace yonder::memory::test {

TEST_CASE("parse takes what people type") {
  CHECK(Memory::parse("host") == Memory::host());
  CHECK(Memory::parse(" HOST\n") == Memory::host());
  CHECK(Memory::parse("Sim") == Memory::sim());
  CHECK(Memory::parse("sim:0") == Memory::sim());
  CHECK(Memory::parse("cuda") == Memory::cuda());
  CHECK(Memory::parse("CUDA : 3") == Memory::cuda(3));
  CHECK(Memory::parse("hip:12") == Memory::hip(12));
  CHECK(Memory::parse("auto") == (gpus().empty() ? Memory::host() : gpus().front()));
}

TEST_CASE("parse says what is wrong") {
  for (const char* text : {"", "gpu", "cuda0", ":0", "auto:0"}) {
    CHECK(contains(failure_of([&] { Memory::parse(text); }), "use auto, host, cuda[:N]"));
  }
  for (const char* text : {"cuda:", "cuda:-1", "hip:1x", "cuda:0:0", "cuda:99999999999"}) {
    CHECK(contains(failure_of([&] { Memory::parse(text); }), "needs a device number"));
  }
  CHECK(contains(failure_of([] { Memory::parse("sim:1"); }), "invalid_argument"));
}

TEST_CASE("each kind has a name") {
  CHECK(to_string(Memory::host()) == "host");
  CHECK(to_string(Memory::cuda()) == "cuda:0");
  CHECK(to_string(Memory::hip(1)) == "hip:1");
  CHECK(to_string(Memory::sim()) == "sim");
}

TEST_CASE("what is available can be allocated and is recognised") {
  const std::vector<Memory> all = Memory::available();
  CHECK(all.front() == Memory::host());
  CHECK(all.back() == Memory::sim());
  CHECK(Memory::best_gpu() == all.at(1));
  for (const Memory memory : all) {
    CAPTURE(to_string(memory));
    const auto data = allocator(memory).allocate(1000);
    CHECK(Memory::of(data.get()) == memory);
    CHECK(Memory::of(data.get() + 999) == memory);
    CHECK(cpu_can_read(data.get()) == (memory == Memory::host()));
  }
  CHECK(Memory::of(&all) == Memory::host());
  CHECK(Memory::of(nullptr) == Memory::host());
}

TEST_CASE("a device that is not there is named") {
  CHECK(contains(failure_of([] { device(Memory::cuda(99)); }), "no_device: there is no"));
  CHECK(contains(failure_of([] { device(Memory::hip(-1)); }), "no_device: there is no"));
  CHECK(contains(failure_of([] { device({Memory::Kind::sim, 1}); }), "no device sim:1"));
}

TEST_CASE("a range may not run off the end of device memory") {
  for (const Memory memory : devices()) {
    CAPTURE(to_string(memory));
    const auto data = allocator(memory).allocate(1000);
    CHECK(locate(data.get() + 10, 990) == &device(memory));
    for (const std::uint64_t size : {std::uint64_t{991}, ~std::uint64_t{0}}) {
      CHECK(contains(failure_of([&] { locate(data.get() + 10, size); }), "invalid_argument"));
    }
  }
}

TEST_CASE("an allocation has an id that no later one shares") {
  for (const Memory memory : devices()) {
    CAPTURE(to_string(memory));
    Device& holder = device(memory);
    std::set<std::uint64_t> ids;
    for (int round = 0; round < 5; ++round) {
      auto data = holder.allocate(4 * MiB);
      std::byte* const start = data.get();
      const auto found = holder.allocation_of(start + 5000, MiB).value_or(AllocationFacts());
      CHECK((found.data == start && found.size == 4 * MiB));
      CHECK(holder.allocation_of(start, 1).value_or(AllocationFacts()).id == found.id);
      CHECK(ids.insert(found.id).second);
      data.reset();
      CHECK(!holder.allocation_of(start, 1));
    }
  }
}

TEST_CASE("more memory than there is cannot be allocated") {
  for (const Memory memory : memories()) {
    CAPTURE(to_string(memory));
    for (const std::uint64_t size : {65536 * GiB, std::numeric_limits<std::uint64_t>::max()}) {
      CHECK(contains(failure_of([&] { allocator(memory).allocate(size); }),
                     "out_of_resources: out of"));
    }
    CHECK(allocator(memory).allocate(MiB) != nullptr);
  }
}

TEST_CASE("copy works between all kinds of memory") {
  const base::Bytes before = random_bytes(9 * MiB, 1);
  const base::Bytes sent = random_bytes(9 * MiB, 2);
  for (const Memory from : memories()) {
    const auto source = allocate_with(from, sent);
    for (const Memory to : memories()) {
      CAPTURE(to_string(from), to_string(to));
      const auto target = allocate_with(to, before);
      const std::uint64_t size = 8 * MiB + 77;
      copy({target.get() + 5, size + 100}, {source.get() + 3, size});
      base::Bytes expected = before;
      std::copy_n(sent.begin() + 3, size, expected.begin() + 5);
      CHECK(holds(target.get(), expected));
    }
  }
}

TEST_CASE("copy treats overlapping ranges as memmove does") {
  for (const Memory memory : memories()) {
    CAPTURE(to_string(memory));
    base::Bytes model = random_bytes(6 * MiB, 3);
    const auto data = allocate_with(memory, model);
    for (const auto& [to, from] : {std::pair(0, 1001), std::pair(77, 0)}) {
      copy({data.get() + to, 5 * MiB}, {data.get() + from, 5 * MiB});
      std::memmove(model.data() + to, model.data() + from, 5 * MiB);
      CHECK(holds(data.get(), model));
    }
  }
}

TEST_CASE("copy refuses bad spans") {
  base::Bytes bytes(8);
  CHECK(contains(failure_of([&] { copy({bytes.data(), 7}, bytes); }), "out_of_range"));
  CHECK(contains(failure_of([&] { copy({nullptr, 8}, bytes); }), "invalid_argument"));
  CHECK(failure_of([] { copy({}, {}); }) == "no error");
}

TEST_CASE("offsets past 4 GiB work") {
  const base::Bytes bytes = random_bytes(10000, 4);
  for (const Memory memory : memories()) {
    CAPTURE(to_string(memory));
    std::shared_ptr<std::byte> data;
    const std::string failure =
        failure_of([&] { data = allocator(memory).allocate(4 * GiB + MiB); });
    if (!data) {
      CHECK(contains(failure, "out_of_resources"));
      skip(failure);
      continue;
    }
    const base::Bytes first(bytes.size());
    put(data.get(), first);
    put(data.get() + 4 * GiB + 1, bytes);
    CHECK(holds(data.get(), first));
    const Share share = allocator(memory).share(data.get() + 4 * GiB + 1, bytes.size());
    CHECK(holds(allocator(memory).map(share, bytes.size()).get(), bytes));
  }
}

}  // namespace yonder::memory::test

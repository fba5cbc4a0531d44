#include "helpers.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <iostream>
#include <set>

#include "base/text.hpp"

namespace yonder::memory::test {

void skip(const std::string& reason) {
  static std::set<std::string> printed;
  if (printed.insert(reason).second) {
    std::cerr << "skipped: " << reason << '\n';
  }
}

bool is_present(Memory memory) {
  try {
    device(memory);
    return true;
  } catch (const Error& failure) {
    REQUIRE(failure.code() == ErrorCode::no_device);
    skip(failure.what());
    return false;
  }
}

std::vector<Memory> devices() {
  std::vector<Memory> present;
  for (const Memory memory : {Memory::sim(), Memory::cuda(), Memory::hip()}) {
    if (is_present(memory)) {
      present.push_back(memory);
    }
  }
  return present;
}

std::vector<Memory> memories() {
  std::vector<Memory> present = devices();
  present.push_back(Memory::host());
  return present;
}

std::string failure_of(const std::function<void()>& action) {
  try {
    action();
    return "no error";
  } catch (const Error& failure) {
    return base::concat(to_string(failure.code()), ": ", failure.what());
  }
}

bool contains(const std::string& text, const std::string& part) {
  const bool found = text.find(part) != std::string::npos;
  if (!found) {
    UNSCOPED_INFO("the text was: " << text);
  }
  return found;
}

std::shared_ptr<std::byte> allocate_with(Memory memory, const base::Bytes& bytes) {
  auto data = allocator(memory).allocate(bytes.size());
  put(data.get(), bytes);
  return data;
}

void put(std::byte* to, const base::Bytes& bytes) { copy({to, bytes.size()}, bytes); }

bool holds(const std::byte* data, const base::Bytes& expected) {
  base::Bytes actual(expected.size());
  copy(actual, {data, actual.size()});
  return std::memcmp(actual.data(), expected.data(), actual.size()) == 0;
}

base::Bytes slice(const base::Bytes& bytes, std::uint64_t offset, std::uint64_t size) {
  return {bytes.data() + offset, bytes.data() + offset + size};
}

bool cpu_can_read(const void* pointer) {
  std::array<int, 2> ends{};
  REQUIRE(pipe(ends.data()) == 0);
  const base::Fd reading(ends[0]);
  const base::Fd writing(ends[1]);
  return syscall(SYS_write, writing.get(), pointer, 1UL) == 1;
}

bool cpu_can_write(const void* pointer) {
  const base::Fd zeros(open("/dev/zero", O_RDONLY | O_CLOEXEC));
  REQUIRE(zeros.get() >= 0);
  return syscall(SYS_read, zeros.get(), pointer, 1UL) == 1;
}

void finish(Stream& stream) {
  const Stream::Ticket ticket = stream.mark();
  while (!stream.reached(ticket)) {
  }
}

void run_list(Device& device, const std::vector<Copy>& copies,
              const std::atomic<std::uint32_t>* stop) {
  const Pinned list(device, (copies.size() + 1) * sizeof(Copy));
  auto* entries = reinterpret_cast<Copy*>(list.data());
  std::uint64_t total = 0;
  for (std::size_t i = 0; i < copies.size(); ++i) {
    entries[i] = copies[i];
    total += copies[i].size;
  }
  const auto stream = device.open_stream();
  stream->copy_all({entries, copies.size()}, total, stop);
  finish(*stream);
}

}  // namespace yonder::memory::test

#pragma once

#if __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_test_macros.hpp>
#else
#include <catch2/catch.hpp>
#endif

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "memory/lookup.hpp"
#include "pattern.hpp"

namespace yonder::memory::test {

constexpr std::uint64_t KiB = 1024;
constexpr std::uint64_t MiB = 1024 * KiB;
constexpr std::uint64_t GiB = 1024 * MiB;

/// Set by a case that is run on its own and cannot run here.
inline bool whole_run_skipped = false;

/// Prints each reason once.
void skip(const std::string& reason);
/// Skips, with the reason, if it is not.
bool is_present(Memory memory);

/// The first device of each kind that is present.
std::vector<Memory> devices();
/// The same, and the host.
std::vector<Memory> memories();

/// The name of the code and the message, as in "no_device: there is...", or "no error".
std::string failure_of(const std::function<void()>& action);
bool contains(const std::string& text, const std::string& part);

std::shared_ptr<std::byte> allocate_with(Memory memory, const base::Bytes& bytes);
void put(std::byte* to, const base::Bytes& bytes);
/// A plain bool, so that a failure does not print megabytes.
bool holds(const std::byte* data, const base::Bytes& expected);
base::Bytes slice(const base::Bytes& bytes, std::uint64_t offset, std::uint64_t size);

/// Asks the kernel, which reports a fault instead of raising it.
bool cpu_can_read(const void* pointer);
bool cpu_can_write(const void* pointer);

void finish(Stream& stream);

/// Host memory that is pinned for a device.
class Pinned {
 public:
  Pinned(Device& device, std::uint64_t size)
      : memory_(host().allocate(size)), pin_(device.pin(memory_.get(), size)) {}

  [[nodiscard]] std::byte* data() const { return memory_.get(); }

 private:
  std::shared_ptr<std::byte> memory_;
  std::shared_ptr<void> pin_;
};

/// Stream::copy_all from a pinned list, waited for.
void run_list(Device& device, const std::vector<Copy>& copies,
              const std::atomic<std::uint32_t>* stop = nullptr);

}  // namespace yonder::memory::test

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.hpp"
#include "base/text.hpp"
#include "memory/lookup.hpp"
#include "memory/protection.hpp"
#include "yonder/memory.hpp"

namespace yonder {
namespace {

/// These are in the order of Memory::Kind.
constexpr auto kind_names = std::to_array<std::string_view>({"host", "cuda", "hip", "sim"});

Memory first_gpu_or(Memory fallback) {
  const std::vector<Memory> gpus = memory::gpus();
  return gpus.empty() ? fallback : gpus.front();
}

}  // namespace

Memory Memory::best_gpu() { return first_gpu_or(sim()); }

std::vector<Memory> Memory::available() {
  std::vector<Memory> all = memory::gpus();
  all.insert(all.begin(), host());
  all.push_back(sim());
  return all;
}

Memory Memory::of(const void* pointer) { return memory::memory_of(memory::locate(pointer, 0)); }

Memory Memory::holding(ConstSpan range, bool writable) {
  if (range.size() > UINTPTR_MAX - reinterpret_cast<std::uintptr_t>(range.data())) {
    base::fail(ErrorCode::invalid_argument, "there is no memory of ", range.size(), " bytes at ",
               range.data());
  }
  if (const memory::Device* holder = memory::locate(range.data(), range.size())) {
    return holder->memory();
  }
  memory::ProtectionCheck().require(static_cast<const std::byte*>(range.data()), range.size(),
                                    writable ? Access::read_write : Access::read);
  return host();
}

Memory Memory::current(Memory otherwise) { return memory::current_gpu(otherwise); }

void synchronize(GpuStream stream) { memory::device_of(stream).synchronize(stream.handle); }

Memory Memory::parse(std::string_view text) {
  const std::size_t colon = text.find(':');
  const std::string name = base::lower_case(base::trimmed(text.substr(0, colon)));
  if (name == "auto" && colon == std::string_view::npos) {
    return first_gpu_or(host());
  }
  const auto* known = std::find(kind_names.begin(), kind_names.end(), name);
  if (known == kind_names.end()) {
    base::fail(ErrorCode::invalid_argument, base::quote(text),
               " is not a kind of memory; use auto, host, cuda[:N], hip[:N] or sim");
  }
  Memory parsed{static_cast<Kind>(known - kind_names.begin()), 0};
  if (colon == std::string_view::npos) {
    return parsed;
  }
  const std::string_view number = base::trimmed(text.substr(colon + 1));
  const char* end = number.data() + number.size();
  const auto [stop, problem] = std::from_chars(number.data(), end, parsed.device);
  if (problem != std::errc() || stop != end || parsed.device < 0) {
    base::fail(ErrorCode::invalid_argument, base::quote(text),
               " needs a device number after the colon, as in ", name, ":0");
  }
  if (parsed.device != 0 && !memory::is_real_gpu(parsed.kind)) {
    base::fail(ErrorCode::invalid_argument, base::quote(text), " names a device, but there is one ",
               name, " memory only; use ", name);
  }
  return parsed;
}

std::string to_string(Memory memory) {
  const auto index = static_cast<std::size_t>(memory.kind);
  const std::string name(index < kind_names.size() ? kind_names[index] : "unknown");
  const bool numbered = memory::is_real_gpu(memory.kind) || memory.device != 0;
  return numbered ? name + ":" + std::to_string(memory.device) : name;
}

}  // namespace yonder

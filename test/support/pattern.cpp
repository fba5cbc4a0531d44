#include "support/pattern.hpp"

#include <algorithm>
#include <cstring>

namespace yonder::test {
namespace {

/// SplitMix64's finaliser.
std::uint64_t mix(std::uint64_t value) {
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

}  // namespace

void Pattern::generate(std::span<std::byte> to) const {
  constexpr std::size_t kWord = sizeof(std::uint64_t);
  std::uint64_t counter = mix(seed + 1) + start / kWord;
  const auto put_word = [&](std::size_t skipped, std::size_t size) {
    const std::uint64_t word = mix(counter++);
    std::memcpy(to.data(), reinterpret_cast<const std::byte*>(&word) + skipped, size);
    to = to.subspan(size);
  };
  if (!to.empty()) put_word(start % kWord, std::min<std::size_t>(kWord - start % kWord, to.size()));
  while (to.size() >= kWord) put_word(0, kWord);
  if (!to.empty()) put_word(0, to.size());
}

Bytes Pattern::bytes(std::uint64_t size) const {
  Bytes result(size);
  generate(result);
  return result;
}

std::string compare(std::span<const std::byte> actual, std::span<const std::byte> expected) {
  if (actual.size() != expected.size()) {
    return std::to_string(actual.size()) + " bytes, not " + std::to_string(expected.size());
  }
  if (actual.empty() || std::memcmp(actual.data(), expected.data(), actual.size()) == 0) {
    return kSame;
  }
  const auto first = std::mismatch(actual.begin(), actual.end(), expected.begin()).first;
  const auto last = std::mismatch(actual.rbegin(), actual.rend(), expected.rbegin()).first;
  return "wrong bytes from offset " + std::to_string(first - actual.begin()) + " to " +
         std::to_string(actual.rend() - last) + " of " + std::to_string(actual.size());
}

std::string compare_either(std::span<const std::byte> actual, Pattern first, Pattern second) {
  const Bytes one = first.bytes(actual.size());
  const Bytes other = second.bytes(actual.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (actual[i] != one[i] && actual[i] != other[i]) {
      return "a foreign byte at offset " + std::to_string(i);
    }
  }
  return kSame;
}

void model_read(const Bytes& remote, Bytes& local, std::span<const Piece> pieces) {
  for (const Piece& piece : pieces) {
    std::memcpy(local.data() + piece.local_offset, remote.data() + piece.remote_offset, piece.size);
  }
}

void model_write(Bytes& remote, const Bytes& local, std::span<const Piece> pieces) {
  for (const Piece& piece : pieces) {
    std::memcpy(remote.data() + piece.remote_offset, local.data() + piece.local_offset, piece.size);
  }
}

}  // namespace yonder::test

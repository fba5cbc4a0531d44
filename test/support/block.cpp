#include "support/block.hpp"

#include <algorithm>
#include <stdexcept>

#include "support/cuda_buffers.hpp"

namespace yonder::test {
namespace {

constexpr std::uint64_t kGuardSize = 256;
constexpr std::uint64_t kChunkSize = kMiB;

bool is_host(ConstSpan memory) { return Memory::of(memory.data()) == Memory::host(); }

}  // namespace

void fill(Span memory, Pattern pattern) {
  if (is_host(memory)) {
    return pattern.generate({static_cast<std::byte*>(memory.data()), memory.size()});
  }
  Bytes chunk;
  for (std::uint64_t offset = 0; offset < memory.size(); offset += kChunkSize) {
    chunk.resize(std::min(kChunkSize, memory.size() - offset));
    pattern.from(offset).generate(chunk);
    copy(memory.subspan(offset, chunk.size()), chunk);
  }
}

std::string compare(ConstSpan memory, Pattern pattern) {
  const bool on_host = is_host(memory);
  Bytes expected;
  Bytes downloaded;
  for (std::uint64_t offset = 0; offset < memory.size(); offset += kChunkSize) {
    expected.resize(std::min(kChunkSize, memory.size() - offset));
    pattern.from(offset).generate(expected);
    ConstSpan actual = memory.subspan(offset, expected.size());
    if (!on_host) {
      downloaded.resize(expected.size());
      copy(downloaded, actual);
      actual = downloaded;
    }
    const std::string verdict =
        compare({static_cast<const std::byte*>(actual.data()), actual.size()}, expected);
    if (verdict != kSame) return verdict + ", counting from " + std::to_string(offset);
  }
  return kSame;
}

Block::Block(const Context& context, const BlockSpec& spec)
    : front_guard_(kGuardSize + spec.misalignment), size_(spec.size) {
  const std::uint64_t total = front_guard_ + size_ + kGuardSize;
  if (spec.origin > Origin::caller) {
    allocation_ = allocate_with_cuda(spec.origin, spec.memory, total);
    whole_ = {allocation_.get(), total};
  } else if (spec.origin == Origin::caller && spec.memory == Memory::host()) {
    std::shared_ptr<std::byte[]> heap(new std::byte[total]);
    whole_ = {heap.get(), total};
    allocation_ = std::move(heap);
  } else {
    // To a context, device memory that another one allocated is the caller's own.
    auto buffer = std::make_shared<Buffer>(spec.origin == Origin::buffer
                                               ? context.allocate(total, spec.memory)
                                               : Context().allocate(total, spec.memory));
    whole_ = *buffer;
    allocation_ = std::move(buffer);
  }
  test::fill(whole_.subspan(0, front_guard_), guard_);
  test::fill(back_guard(), guard_.from(front_guard_));
  fill(spec.contents);
}

void Block::fill(Pattern pattern) const { test::fill(span(), pattern); }

std::string Block::compare(Pattern pattern) const {
  const std::string guards = compare_guards();
  return guards != kSame ? guards : test::compare(span(), pattern);
}

Bytes Block::bytes() const {
  if (const std::string guards = compare_guards(); guards != kSame) {
    throw std::runtime_error(guards);
  }
  Bytes result(size_);
  copy(result, span());
  return result;
}

std::string Block::compare_guards() const {
  const std::string front = test::compare(whole_.subspan(0, front_guard_), guard_);
  if (front != kSame) return "the front guard has " + front;
  const std::string back = test::compare(back_guard(), guard_.from(front_guard_));
  return back != kSame ? "the back guard has " + back : back;
}

Span Block::back_guard() const { return whole_.subspan(front_guard_ + size_, kGuardSize); }

}  // namespace yonder::test

#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "support/pattern.hpp"
#include "yonder/context.hpp"

namespace yonder::test {

/// Who allocated some memory, as the context that moves it sees it.
/// The rest are the kinds of buffer that CUDA applications have.
enum class Origin : std::uint8_t { buffer, caller, pool, segments, managed, pinned, opengl };

struct BlockSpec {
  Memory memory{};
  std::uint64_t size = 0;
  Pattern contents = Pattern::fresh();
  Origin origin = Origin::buffer;
  std::uint64_t misalignment = 0;
};

/// Random bytes in any kind of memory, between guard bytes.
class Block {
 public:
  Block(const Context& context, const BlockSpec& spec);

  [[nodiscard]] Span span() const { return whole_.subspan(front_guard_, size_); }
  [[nodiscard]] Span subspan(std::uint64_t offset, std::uint64_t size) const {
    return span().subspan(offset, size);
  }

  void fill(Pattern pattern) const;
  /// kSame if it holds the pattern and its guards are whole.
  [[nodiscard]] std::string compare(Pattern pattern) const;
  /// Throws if a guard is damaged.
  [[nodiscard]] Bytes bytes() const;

 private:
  [[nodiscard]] std::string compare_guards() const;
  [[nodiscard]] Span back_guard() const;

  std::shared_ptr<void> allocation_;
  Span whole_;
  std::uint64_t front_guard_;
  std::uint64_t size_;
  Pattern guard_ = Pattern::fresh();
};

/// These work on any kind of memory, and need little of their own whatever its size.
void fill(Span memory, Pattern pattern);
std::string compare(ConstSpan memory, Pattern pattern);

}  // namespace yonder::test

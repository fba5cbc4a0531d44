#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <type_traits>
#include <utility>

#include "yonder/error.hpp"

namespace yonder {

/// A pointer and a size in bytes, in host or GPU memory. Use it as Span or ConstSpan. It owns
/// nothing, and its members never dereference the pointer. A Buffer, std::vector, std::array,
/// std::string or std::span converts to it.
template <typename Void>
class BasicSpan {
 public:
  constexpr BasicSpan() noexcept = default;
  /// Refers to the `size` bytes at `data`.
  constexpr BasicSpan(Void* data, std::uint64_t size) noexcept : data_(data), size_(size) {}

  /// Refers to all of a container's elements. It takes lvalues only, because a temporary container
  /// would be gone before a transfer ends.
  template <typename Container,
            typename Element = std::remove_pointer_t<decltype(std::declval<Container&>().data())>>
  requires std::convertible_to<Element*, Void*> && std::is_trivially_copyable_v<Element>
  constexpr BasicSpan(Container& container) noexcept  // NOLINT(*-explicit-*)
      : data_(container.data()), size_(container.size() * sizeof(Element)) {}

  /// Refers to the elements of a std::span, which may be a temporary.
  template <typename Element, std::size_t Extent>
  requires std::convertible_to<Element*, Void*> && std::is_trivially_copyable_v<Element>
  constexpr BasicSpan(std::span<Element, Extent>&& view) noexcept  // NOLINT(*-explicit-*)
      : data_(view.data()), size_(view.size_bytes()) {}

  /// Converts a Span to a ConstSpan.
  template <typename Other>
  requires std::convertible_to<Other*, Void*>
  constexpr BasicSpan(BasicSpan<Other> other) noexcept  // NOLINT(*-explicit-*)
      : data_(other.data()), size_(other.size()) {}

  /// Returns the address of the first byte.
  [[nodiscard]] constexpr Void* data() const noexcept { return data_; }
  /// Returns the length in bytes, whatever the type of the elements was.
  [[nodiscard]] constexpr std::uint64_t size() const noexcept { return size_; }

  /// Returns `size` bytes from `offset` on. Throws ErrorCode::out_of_range if they are not all
  /// inside this span.
  [[nodiscard]] BasicSpan subspan(std::uint64_t offset, std::uint64_t size) const {
    if (offset > size_ || size > size_ - offset) {
      throw Error(ErrorCode::out_of_range, std::to_string(size) + " bytes at offset " +
                                               std::to_string(offset) + " lie outside a span of " +
                                               std::to_string(size_) + " bytes");
    }
    using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
    return {static_cast<Byte*>(data_) + offset, size};
  }

 private:
  Void* data_ = nullptr;
  std::uint64_t size_ = 0;
};

using Span = BasicSpan<void>;             ///< Memory that Yonder may read and write.
using ConstSpan = BasicSpan<const void>;  ///< Memory that Yonder only reads.

}  // namespace yonder

#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "yonder/export.hpp"

namespace yonder {

/// Says where the items of a multidimensional array lie in a region or a span, as NumPy's shape and
/// strides do.
///
/// The layouts at the two ends of a transfer must *match*. They match if they have the same shape
/// and item size. They also match if they have the same number of bytes and one is row-major; that
/// end then holds the other end's items in row-major order.
struct YONDER_API ArrayLayout {
  static constexpr std::size_t max_axes = 64;  ///< The most axes that an array may have.

  std::uint64_t item_size = 1;         ///< The bytes of one item.
  std::vector<std::uint64_t> shape{};  ///< The number of items along each axis.
  /// For each axis, the distance in bytes from one item to the next. A stride may be negative, and
  /// in a transfer's source it may be 0. If the list is empty, the array is row-major.
  std::vector<std::int64_t> strides{};
  /// Bytes from the start of the region or span to the item whose indices are all 0.
  std::uint64_t offset = 0;

  /// Returns the layout of a part of the array, as `start:stop:step` on that axis does in NumPy.
  /// Throws ErrorCode::out_of_range unless `start <= stop <= shape[axis]`.
  [[nodiscard]] ArrayLayout slice(std::size_t axis, std::uint64_t start, std::uint64_t stop,
                                  std::uint64_t step = 1) const;
};

}  // namespace yonder

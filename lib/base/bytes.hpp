#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/error.hpp"

namespace yonder::base {

static_assert(std::endian::native == std::endian::little,
              "the encodings are little-endian and are copied without swapping");

using Bytes = std::vector<std::byte>;
using ByteView = std::span<const std::byte>;

/// Numbers, enumerations and arrays of bytes: values whose bytes are their encoding.
template <typename T>
concept Plain = std::has_unique_object_representations_v<T> && !std::is_pointer_v<T> &&
                !std::is_same_v<T, bool>;

/// Appends encoded values to a buffer.
class Writer {
 public:
  explicit Writer(Bytes& out) : out_(out) {}

  template <Plain T>
  Writer& put(const T& value) {
    return raw(std::as_bytes(std::span(&value, 1)));
  }
  Writer& flag(bool value) { return put(static_cast<std::uint8_t>(value)); }
  Writer& count(std::size_t value) { return put(static_cast<std::uint32_t>(value)); }
  Writer& blob(ByteView bytes) { return count(bytes.size()).raw(bytes); }
  Writer& text(std::string_view value) { return blob(std::as_bytes(std::span(value))); }
  Writer& raw(ByteView bytes) {
    if (!bytes.empty()) {
      std::memcpy(extend(bytes.size()), bytes.data(), bytes.size());
    }
    return *this;
  }
  /// Appends room for `size` bytes, which stays valid until the next append.
  std::byte* extend(std::size_t size) {
    out_.resize(out_.size() + size);
    return out_.data() + out_.size() - size;
  }

 private:
  Bytes& out_;
};

/// Decodes values from untrusted bytes. Reading past their end throws.
class Reader {
 public:
  explicit Reader(ByteView bytes, ErrorCode on_damage = ErrorCode::incompatible_peer,
                  std::string_view subject = "a message from the peer")
      : rest_(bytes), on_damage_(on_damage), subject_(subject) {}

  template <Plain T>
  T get() {
    T value;
    std::memcpy(&value, raw(sizeof(T)).data(), sizeof(T));
    return value;
  }
  bool flag() { return get<std::uint8_t>() != 0; }
  /// Reads the length of a list whose entries take at least `entry_size` bytes each. The length is
  /// checked against the bytes that are left, so it is safe to reserve that many entries.
  std::size_t count(std::size_t entry_size) {
    const std::size_t value = get<std::uint32_t>();
    require(value * entry_size <= rest_.size(), "it is cut short");
    return value;
  }
  ByteView blob() { return raw(count(1)); }
  Bytes copied_blob() {
    const ByteView bytes = blob();
    return {bytes.begin(), bytes.end()};
  }
  std::string_view text() {
    const ByteView bytes = blob();
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }
  ByteView raw(std::size_t size) {
    require(size <= rest_.size(), "it is cut short");
    const ByteView bytes = rest_.first(size);
    rest_ = rest_.subspan(size);
    return bytes;
  }
  [[nodiscard]] ByteView rest() const { return rest_; }

  void require(bool holds, std::string_view otherwise) const {
    if (!holds) {
      fail(on_damage_, subject_, " is malformed: ", otherwise);
    }
  }

 private:
  ByteView rest_;
  ErrorCode on_damage_;
  std::string_view subject_;
};

/// Does what Reader::require does, for a message that has been decoded already.
inline void require_of_peer(bool holds, std::string_view otherwise) {
  Reader({}).require(holds, otherwise);
}

}  // namespace yonder::base

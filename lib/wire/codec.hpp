#pragma once

#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "base/bytes.hpp"
#include "base/reason.hpp"
#include "yonder/descriptor.hpp"

// Encodes and decodes the types of docs/wire-format.md. A struct lists its fields once, in
// YONDER_FIELDS, so its encoder and its decoder cannot disagree.
#define YONDER_FIELDS(...)                        \
  auto fields() { return std::tie(__VA_ARGS__); } \
  [[nodiscard]] auto fields() const { return std::tie(__VA_ARGS__); }

namespace yonder::wire {

/// Errors and reasons are cut to this many bytes.
constexpr std::size_t max_text = 4096;

template <typename T>
concept Record = requires(T record) {
  record.fields();
};

/// A flag, and then the value if it is set, or else an error.
template <typename T>
struct Result {
  T value{};
  std::optional<Error> error{};
};

/// A last field that release 0.1 neither sends nor looks at.
template <typename T>
struct Added {
  T value{};
};

/// The rest of a message, which its receiver decodes later.
struct Rest {
  base::ByteView bytes{};
};

// Views that get() returns point into the message.

inline void put(base::Writer& out, bool value) { out.flag(value); }
inline void get(base::Reader& in, bool& value) { value = in.flag(); }
inline void put(base::Writer& out, std::string_view text) { out.text(text); }
inline void get(base::Reader& in, std::string_view& text) { text = in.text(); }
inline void get(base::Reader& in, std::string& text) { text = in.text(); }
inline void put(base::Writer& out, const base::Bytes& blob) { out.blob(blob); }
inline void get(base::Reader& in, base::Bytes& blob) { blob = in.copied_blob(); }
inline void put(base::Writer& out, base::ByteView blob) { out.blob(blob); }
inline void get(base::Reader& in, base::ByteView& blob) { blob = in.blob(); }
inline void put(base::Writer& out, Rest rest) { out.raw(rest.bytes); }
inline void get(base::Reader& in, Rest& rest) { rest.bytes = in.raw(in.rest().size()); }

void put(base::Writer& out, Memory memory);
void get(base::Reader& in, Memory& memory);
void put(base::Writer& out, const RemoteKey& key);
void get(base::Reader& in, RemoteKey& key);
void put(base::Writer& out, const Descriptor& descriptor);
void get(base::Reader& in, Descriptor& descriptor);
/// The error must be set.
void put(base::Writer& out, const std::optional<Error>& error);
void get(base::Reader& in, std::optional<Error>& error);
void put(base::Writer& out, const base::Reason& reason);
void get(base::Reader& in, base::Reason& reason);

template <typename T>
concept Number = (std::is_integral_v<T> || std::is_enum_v<T>)&&base::Plain<T>;

template <Number T>
void put(base::Writer& out, T value) {
  out.put(value);
}
template <Number T>
void get(base::Reader& in, T& value) {
  value = in.get<T>();
}
template <std::size_t Size>
void put(base::Writer& out, const std::array<std::byte, Size>& bytes) {
  out.put(bytes);
}
template <std::size_t Size>
void get(base::Reader& in, std::array<std::byte, Size>& bytes) {
  bytes = in.get<std::array<std::byte, Size>>();
}

template <Record T>
void put(base::Writer& out, const T& record);
template <Record T>
void get(base::Reader& in, T& record);

template <typename T>
void put(base::Writer& out, const std::vector<T>& list) {
  out.count(list.size());
  for (const T& entry : list) {
    put(out, entry);
  }
}
/// The list grows only as entries are really there, whatever count the peer claims.
template <typename T>
void get(base::Reader& in, std::vector<T>& list) {
  constexpr std::size_t trusted_count = 2048;
  const std::size_t count = in.count(1);
  list.reserve(std::min(count, trusted_count));
  while (list.size() < count) {
    get(in, list.emplace_back());
  }
}

template <typename T>
void put(base::Writer& out, const std::optional<T>& value) {
  out.flag(value.has_value());
  if (value) {
    put(out, *value);
  }
}
template <typename T>
void get(base::Reader& in, std::optional<T>& value) {
  if (in.flag()) {
    get(in, value.emplace());
  }
}

template <typename T>
void put(base::Writer& out, const Result<T>& result) {
  out.flag(!result.error);
  result.error ? put(out, result.error) : put(out, result.value);
}
template <typename T>
void get(base::Reader& in, Result<T>& result) {
  in.flag() ? get(in, result.value) : get(in, result.error);
}

template <typename T>
void put(base::Writer& out, const Added<T>& added) {
  put(out, added.value);
}
template <typename T>
void get(base::Reader& in, Added<T>& added) {
  if (!in.rest().empty()) {
    get(in, added.value);
  }
}

template <Record T>
void put(base::Writer& out, const T& record) {
  std::apply([&](const auto&... field) { (put(out, field), ...); }, record.fields());
}
template <Record T>
void get(base::Reader& in, T& record) {
  std::apply([&](auto&... field) { (get(in, field), ...); }, record.fields());
}

template <typename T>
T decode(base::Reader& in) {
  T value{};
  get(in, value);
  return value;
}

template <typename... Values>
base::Bytes encode(const Values&... values) {
  base::Bytes bytes;
  base::Writer out(bytes);
  (put(out, values), ...);
  return bytes;
}

/// Says whose reason this is, as in "at the owner, ". Null stays null.
inline base::Reason located(std::string_view prefix, const base::Reason& reason) {
  return reason ? base::reason(prefix, *reason) : nullptr;
}

}  // namespace yonder::wire

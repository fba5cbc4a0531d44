#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/error.hpp"
#include "c/handles.hpp"

// Helpers that all functions of the C interface share.
namespace yonder::c {

/// Keeps the exception being handled for yonder_last_error.
yonder_code note_failure() noexcept;

template <typename Body>
yonder_code attempt(const Body& body) noexcept {
  try {
    body();
    return YONDER_OK;
  } catch (...) {
    return note_failure();
  }
}

template <typename Pointer>
Pointer require(Pointer pointer, const char* name) {
  if (pointer == nullptr) {
    base::fail(ErrorCode::invalid_argument, "the argument '", name, "' is NULL");
  }
  return pointer;
}
#define YONDER_GIVEN(argument) ::yonder::c::require(argument, #argument)

/// For an array that may be NULL if it is empty.
#define YONDER_ARRAY(argument, count) \
  std::span((count) == 0 ? (argument) : YONDER_GIVEN(argument), count)

/// Stores what `make` returns in `*out`, which is checked first.
template <typename Value, typename Make>
yonder_code give(Value* out, const Make& make) noexcept {
  return attempt([&] {
    require(out, "for the result");
    *out = make();
  });
}

template <typename Handle, typename Make>
yonder_code give_handle(Handle** out, const Make& make) noexcept {
  // NOLINTNEXTLINE(bugprone-unhandled-exception-at-new): give() catches it
  return give(out, [&] { return new Handle{make()}; });
}

/// Stores all `count` handles that `make` returns in `out`, or none of them if anything throws.
template <typename Handle, typename Make>
yonder_code give_handles(Handle** out, std::size_t count, const Make& make) noexcept {
  return attempt([&] {
    const std::span places = YONDER_ARRAY(out, count);
    std::vector<std::unique_ptr<Handle>> handles;
    for (auto& value : make()) {
      handles.push_back(std::make_unique<Handle>(Handle{std::move(value)}));
    }
    std::transform(handles.begin(), handles.end(), places.begin(),
                   [](auto& handle) { return handle.release(); });
  });
}

/// Returns `struct_size`, or throws if the caller has not set it to a plausible size.
std::size_t checked_size(std::size_t struct_size);
/// Throws if the caller has set a field that only a later library knows.
void refuse_unknown_fields(const void* options, std::size_t size, std::size_t known);

/// The caller's struct may be shorter or longer than this library's.
template <typename Struct>
Struct read_struct(const Struct* given) {
  Struct known{};
  if (given != nullptr) {
    const std::size_t size = checked_size(given->struct_size);
    refuse_unknown_fields(given, size, sizeof known);
    std::memcpy(&known, given, std::min(size, sizeof known));
  }
  return known;
}

template <typename Struct, typename Make>
yonder_code give_struct(Struct* out, const Make& make) noexcept {
  return attempt([&] {
    const std::size_t size = checked_size(require(out, "for the result")->struct_size);
    Struct known = make();
    known.struct_size = size;
    std::memcpy(out, &known, std::min(size, sizeof known));
  });
}

/// Throws unless `value` is in that range.
std::int64_t within(std::int64_t value, std::int64_t low, std::int64_t high, const char* name);
Memory memory_of(yonder_memory memory);
GpuStream stream_of(yonder_stream stream);
std::string bytes_of(const void* data, std::size_t size);

inline std::string text_of(const char* text) { return text != nullptr ? text : ""; }

inline std::optional<Duration> timeout_of(std::int64_t nanoseconds) {
  return nanoseconds == 0 ? std::nullopt : std::optional(Duration(nanoseconds));
}

}  // namespace yonder::c

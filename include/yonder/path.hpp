#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "yonder/export.hpp"

namespace yonder {

/// A way for a transfer's bytes to travel. Some routes copy through a slot, which is a buffer of
/// Yonder's own.
enum class Route : std::uint8_t {
  direct = 0,   ///< The provider reads or writes the memory itself.
  local = 1,    ///< The bytes are copied between two processes on one host, without a provider.
  packed = 2,   ///< Small pieces are gathered into slots, moved together and scattered.
  bounced = 3,  ///< A slot on the GPU carries the bytes, because the memory cannot be shared.
  staged = 4,   ///< A slot in host memory carries the bytes, because the memory cannot be reached.
};

/// Returns "direct", "local", "packed", "bounced" or "staged".
YONDER_API std::string_view to_string(Route route) noexcept;

/// How a transfer's bytes travelled, from Transfer::path. The two sides can take different routes:
/// for example, only the owner may have to stage.
struct Path {
  /// The route of the transfer as a whole. Of `initiator` and `owner`, it is the one that Route
  /// lists later.
  Route route = Route::direct;
  Route initiator = Route::direct;  ///< The route that most bytes took in this process.
  Route owner = Route::direct;      ///< The route that most bytes took at the owner.
  std::string provider{};           ///< The connection's provider, such as "verbs" or "tcp".
  unsigned lanes = 0;               ///< How many parallel connections carried bytes.
  std::string reason{};  ///< Why no faster path was taken. Empty if this was no fallback.
};

/// Describes the path in one line, such as "staged over tcp (tcp cannot register cuda memory)".
YONDER_API std::string to_string(const Path& path);

}  // namespace yonder

#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "yonder/export.hpp"

namespace yonder {

/// A way for bytes to travel.
enum class Route : std::uint8_t {
  direct = 0,   ///< The provider reads or writes the memory itself.
  local = 1,    ///< Copied between two processes on one host, without the provider.
  packed = 2,   ///< Small pieces are gathered into slots, moved together and scattered.
  bounced = 3,  ///< Copied through a slab on the same GPU, because this buffer cannot be shared.
  staged = 4,   ///< Copied through pinned host slots, because the provider cannot take the memory.
};

/// "direct", "local", "packed", "bounced" or "staged".
YONDER_API std::string_view to_string(Route route) noexcept;

/// How a transfer's bytes went. Each side names the route that most of them took.
struct Path {
  Route route = Route::direct;  ///< Whichever of `initiator` and `owner` is listed later in Route.
  Route initiator = Route::direct;  ///< This process's side.
  Route owner = Route::direct;      ///< The region's side.
  std::string provider{};
  unsigned lanes = 0;    ///< How many connections carried bytes.
  std::string reason{};  ///< Why no faster way was taken. Empty if this was no fallback.
};

/// One line, such as "staged over tcp (tcp cannot register cuda memory)".
YONDER_API std::string to_string(const Path& path);

}  // namespace yonder

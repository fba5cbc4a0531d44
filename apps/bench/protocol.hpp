#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/text.hpp"

/// What the bench's initiator asks of its owner. A request is an OwnerCommand and its arguments. A
/// reply is 0 and the results, or an ErrorCode and a message.
namespace yonder::bench {

/// Both ends must run the same version, which these names carry.
inline constexpr std::string_view marker_name = "bench-1/owner";
inline constexpr std::string_view inbox_name = "bench-1/inbox";

inline std::string pool_name(std::uint8_t pool) { return base::concat("bench-1/pool/", +pool); }
inline std::string slice_name(std::uint64_t slice) { return base::concat("bench-1/slice/", slice); }

enum class OwnerCommand : std::uint8_t {
  add_pool,         ///< Memory, size. Exposes it under the next pool_name().
  expose_slices,    ///< Pool, Shape -> nanoseconds. Replaces the earlier slices.
  register_slices,  ///< Pool, Shape -> nanoseconds.
  scrub,            ///< Pool, Shape, seed.
  check,            ///< Pool, Shape, seed.
  staging,          ///< -> Context::staging_bytes().
  plain_listen,     ///< The owner's host as the initiator knows it -> address, secret.
  plain_accept,     ///< Pool -> base, key.
  plain_poll,       ///< Whether to busy-poll from now on.
};

}  // namespace yonder::bench

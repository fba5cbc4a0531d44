#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "yonder/export.hpp"
#include "yonder/memory.hpp"

namespace yonder {

/// What peers may do to a region.
enum class Access : std::uint8_t { read = 1, write = 2, read_write = 3 };

/// Returns whether `granted` includes every right in `wanted`.
constexpr bool allows(Access granted, Access wanted) noexcept {
  return (static_cast<unsigned>(wanted) & ~static_cast<unsigned>(granted)) == 0;
}

/// Returns "read", "write" or "read_write".
YONDER_API std::string_view to_string(Access access) noexcept;

/// The numbers with which a peer's NIC asks for a region's bytes. Byte `offset` of the region has
/// the address `base + offset`. Yonder handles keys itself, so most programs never read one.
struct RemoteKey {
  /// The region's address in the owner's process if the provider wants addresses, and otherwise 0.
  std::uint64_t base = 0;
  std::uint64_t key = 0;             ///< The number that a peer must present to reach the memory.
  std::vector<std::byte> raw_key{};  ///< Takes the place of `key` on providers with raw keys.

  friend bool operator==(const RemoteKey&, const RemoteKey&) = default;
};

/// Identifies and describes a region. A peer can give it to Peer::open in place of the region's
/// name. To send it to another process over a channel of your own, use serialize().
struct YONDER_API Descriptor {
  std::string name{};            ///< Empty for a region that only its descriptor opens.
  std::uint64_t size = 0;        ///< The region's length in bytes.
  Access access = Access::read;  ///< What peers may do to the region.
  Memory memory{};               ///< Where the owner keeps the bytes.
  /// The owner's Context::identity. A restarted owner has another, so it refuses old descriptors.
  std::uint64_t owner = 0;
  std::uint64_t id = 0;  ///< A random number that identifies the Region.
  /// The key of the one NIC that registered the region for this descriptor. The list is empty if
  /// the owner stages the region, which means that it copies the bytes through slots of its own.
  std::vector<RemoteKey> keys{};
  std::string metadata{};  ///< The owner's RegionSpec::metadata.

  /// Returns the descriptor as bytes, in a versioned, little-endian encoding that every later
  /// release reads.
  [[nodiscard]] std::vector<std::byte> serialize() const;
  /// Decodes the result of serialize(). Throws ErrorCode::invalid_argument if `bytes` are damaged.
  static Descriptor deserialize(std::span<const std::byte> bytes);

  /// Two descriptors are equal if all their members are.
  friend bool operator==(const Descriptor&, const Descriptor&) = default;
};

}  // namespace yonder

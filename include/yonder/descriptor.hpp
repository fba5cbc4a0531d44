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

constexpr bool allows(Access granted, Access wanted) noexcept {
  return (static_cast<unsigned>(wanted) & ~static_cast<unsigned>(granted)) == 0;
}

/// "read", "write" or "read_write".
YONDER_API std::string_view to_string(Access access) noexcept;

/// How one NIC addresses a region: byte `offset` is at `base + offset` under `key`.
struct RemoteKey {
  std::uint64_t base = 0;  ///< The owner's pointer where the provider wants that, else 0.
  std::uint64_t key = 0;
  std::vector<std::byte> raw_key{};  ///< Takes the place of `key` on providers with raw keys.

  friend bool operator==(const RemoteKey&, const RemoteKey&) = default;
};

/// Describes a region. Send it over any channel and give it to Peer::open.
struct YONDER_API Descriptor {
  std::string name{};  ///< Empty for a region that only its descriptor opens.
  std::uint64_t size = 0;
  Access access = Access::read;
  Memory memory{};
  std::uint64_t owner = 0;  ///< Random for each Context: a restarted owner refuses old descriptors.
  std::uint64_t id = 0;     ///< Random for each Region.
  /// The key of the one NIC that registered the region for this descriptor. There is none while the
  /// owner stages the region: each staging slot then has its own base and key.
  std::vector<RemoteKey> keys{};
  std::string metadata{};  ///< The owner's RegionSpec::metadata.

  /// A versioned, little-endian encoding that every later release reads.
  [[nodiscard]] std::vector<std::byte> serialize() const;
  static Descriptor deserialize(std::span<const std::byte> bytes);

  friend bool operator==(const Descriptor&, const Descriptor&) = default;
};

}  // namespace yonder

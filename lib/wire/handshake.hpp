#pragma once

#include "base/random.hpp"
#include "wire/codec.hpp"

// The messages that turn a socket into a lane.
namespace yonder::wire {

constexpr std::uint64_t protocol_magic = 0x0a0d7265646e6f79;  // "yonder\r\n"
constexpr std::uint16_t protocol_version = 1;

/// Each side announces these as bits, and a session uses those that both have.
enum Feature : std::uint64_t {
  /// A writer holds a permit, and says in its goodbye whether writes may still land.
  permits = 1U << 0U,
  /// A lane can replace its endpoint, and a handle can be opened again for a new key.
  resets = 1U << 1U,
  /// The acceptor plans rails and lanes, a lane can be down, and endpoints can be shared.
  rails = 1U << 2U,
  /// A list of pieces can have strided runs.
  strides = 1U << 3U,
  /// The bytes of a small step can travel in its messages.
  inlines = 1U << 4U,
  /// An owner that cuts a local peer off also withdraws that peer's ControlFlags::write.
  local_stores = 1U << 5U,
  /// A notification can be longer than limit::short_notification_bytes.
  long_notifications = 1U << 6U,
  /// An initiator reports its transfers to the owner, and either side can ask for metrics.
  metrics = 1U << 7U,
};
constexpr std::uint64_t all_features =
    permits | resets | rails | strides | inlines | local_stores | long_notifications | metrics;

/// The body of hello and of challenge.
struct Greeting {
  std::uint64_t magic = protocol_magic;
  std::uint16_t oldest = protocol_version;
  std::uint16_t newest = protocol_version;
  bool has_token = false;
  base::Secret challenge{};
  YONDER_FIELDS(magic, oldest, newest, has_token, challenge)
};

/// The body of offer and of welcome.
struct Proven {
  std::array<std::byte, 32> proof{};
  Rest body{};
  YONDER_FIELDS(proof, body)
};

struct OfferedProvider {
  std::string name{};
  bool connected = false;
  std::uint32_t protocol = 0;
  std::uint32_t protocol_version = 0;
  std::uint32_t libfabric_version = 0;
  YONDER_FIELDS(name, connected, protocol, protocol_version, libfabric_version)
};

/// Tells a peer where to find the page that proves a process.
struct PageAddress {
  std::uint32_t pid = 0;  ///< This is 0 if the sender does not take the local path.
  std::uint32_t fd = 0;
  std::uint64_t pointer = 0;
  YONDER_FIELDS(pid, fd, pointer)
};

/// What each side tells the other about itself, on the first lane.
struct Profile {
  std::string host{};
  std::uint8_t lanes = 1;
  bool lanes_chosen = false;
  std::uint8_t nics = 0;
  std::uint64_t slot_size = 0;
  PageAddress page{};
  Added<std::uint64_t> features{};
  Added<std::uint64_t> identity{};
  YONDER_FIELDS(host, lanes, lanes_chosen, nics, slot_size, page, features, identity)
};

/// What a dialer with the feature `rails` says after its Profile.
struct RailWish {
  Added<std::uint8_t> first_rail{};
  /// How many NICs it has for each provider that it offers.
  Added<std::vector<std::uint8_t>> nic_counts{};
  YONDER_FIELDS(first_rail, nic_counts)
};

/// With the feature `rails`, this follows a NewSession.
struct RailPlan {
  std::uint8_t choice = 0;  ///< An index into the dialer's providers.
  std::uint8_t lanes = 1;
  std::uint8_t first_rail = 0;
  std::uint8_t nics = 1;
  /// The data ports are at the address to which the dialer has connected.
  bool follows_control = false;
  YONDER_FIELDS(choice, lanes, first_rail, nics, follows_control)
};

/// On the first lane, a Profile and a RailWish follow. On others, with the feature `rails`, a
/// WantedLane does.
struct Offer {
  std::uint8_t lane = 0;
  base::Secret session{};
  std::string restriction{};
  std::vector<OfferedProvider> providers{};
  YONDER_FIELDS(lane, session, restriction, providers)
};

/// On the first lane, a NewSession follows.
struct Welcome {
  std::string provider{};
  base::Bytes invitation{};
  YONDER_FIELDS(provider, invitation)
};

struct NewSession {
  base::Secret secret{};
  base::Reason provider_fallback_reason{};
  Profile profile{};
  YONDER_FIELDS(secret, provider_fallback_reason, profile)
};

}  // namespace yonder::wire

#pragma once

#include <cstddef>
#include <cstdint>

#include "base/bytes.hpp"
#include "base/reason.hpp"
#include "memory/device.hpp"
#include "yonder/descriptor.hpp"

// The messages of the control connection. docs/wire-format.md describes each one.
namespace yonder::peer {

constexpr std::uint64_t protocol_magic = 0x0a0d7265646e6f79;  // "yonder\r\n"
constexpr std::uint16_t protocol_version = 1;

enum class Message : std::uint8_t {
  hello = 1,
  challenge = 2,
  offer = 3,
  welcome = 4,
  ready = 5,
  goodbye = 6,

  ping = 10,
  pong = 11,
  doorbell = 12,
  want_lanes = 13,

  list = 20,
  listed = 21,
  open = 22,
  opened = 23,
  revoke = 24,
  detach = 25,
  apply = 26,
  applied = 27,

  // The transfer layer handles the remaining messages, which are for steps and notifications.
  fetch = 30,
  reserve = 31,
  lease = 32,
  release = 33,
  commit = 34,
  settle = 35,
  pull = 36,
  done = 37,
  failed = 38,
  notify = 39,
  notified = 40,
  room = 41,
};

/// Says how the initiator will access a slot that it asks the owner for.
enum class SlotAccess : std::uint8_t { by_key = 0, host_mapping = 1, device_mapping = 2 };

namespace limit {
constexpr std::size_t notification_bytes = 4096;
constexpr std::size_t name_bytes = 1024;
constexpr std::size_t metadata_bytes = 1024;
/// The most bytes in a message of the handshake.
constexpr std::size_t greeting_bytes = std::size_t{16} << 10;
constexpr std::size_t message_bytes = std::size_t{8} << 20;
constexpr std::size_t unsent_bytes = std::size_t{64} << 20;
constexpr std::size_t regions_per_message = 2048;
constexpr std::size_t regions = std::size_t{1} << 20;
constexpr std::size_t open_regions_per_peer = std::size_t{1} << 21;
constexpr std::size_t peers = 4096;
constexpr std::size_t pending_handshakes = 512;
constexpr unsigned lanes = 16;
}  // namespace limit

void put_memory(base::Writer& out, Memory memory);
Memory get_memory(base::Reader& in);

void put_descriptor(base::Writer& out, const Descriptor& descriptor);
/// Encodes the descriptor with `key` in place of its own keys, or with no key if that is null.
void put_descriptor(base::Writer& out, const Descriptor& descriptor, const RemoteKey* key);
Descriptor get_descriptor(base::Reader& in);

void put_error(base::Writer& out, const Error& error);
Error get_error(base::Reader& in);

void put_reason(base::Writer& out, const base::Reason& reason);
/// Decodes the peer's reason and puts `prefix` before it. Returns null if the peer gave none.
base::Reason get_reason(base::Reader& in, std::string_view prefix);

void put_share(base::Writer& out, const memory::Share& share);
memory::Share get_share(base::Reader& in);

}  // namespace yonder::peer

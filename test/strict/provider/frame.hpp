// What two strict providers say to each other. RMA travels as requests and replies, not as tcp's
// own RMA, so that the target can judge each access and tell the initiator what was wrong.
#pragma once

#include <rdma/fi_rma.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "settings.hpp"

namespace strict {

inline constexpr std::uint32_t kFrameMagic = 0x53'54'52'01;
inline constexpr std::size_t kMaxPayload = std::size_t{64} << 10;

/// Each request gets one reply, in order. Either may take several frames.
enum class FrameKind : std::uint32_t { read, write, send, reply };

namespace frame_flag {
inline constexpr std::uint32_t kLast = 1U << 0U;
inline constexpr std::uint32_t kHasData = 1U << 1U;
/// The connection's writes, this one included, are visible before the reply leaves.
inline constexpr std::uint32_t kLandsWrites = 1U << 2U;
/// The payload is a rule, a line break and the detail.
inline constexpr std::uint32_t kBreach = 1U << 3U;
}  // namespace frame_flag

struct FrameHeader {
  std::uint32_t magic = kFrameMagic;
  FrameKind kind = FrameKind::reply;
  std::uint32_t flags = 0;
  std::int32_t error = 0;
  std::uint64_t offset = 0;
  std::uint64_t payload_size = 0;
  std::uint64_t data = 0;
  std::array<fi_rma_iov, kMaxSegments> segments{};
};

struct Frame {
  FrameHeader header;
  std::array<std::byte, kMaxPayload> bytes;
};

inline bool has(const Frame& frame, std::uint32_t flag) { return (frame.header.flags & flag) != 0; }

inline std::span<std::byte> payload(Frame& frame) {
  return {frame.bytes.data(), frame.header.payload_size};
}

}  // namespace strict

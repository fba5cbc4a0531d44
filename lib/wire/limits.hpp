#pragma once

#include <cstddef>
#include <cstdint>

namespace yonder::wire::limit {

constexpr std::size_t notification_bytes = std::size_t{1} << 20;
/// The most that a peer without the feature `long_notifications` takes.
constexpr std::size_t short_notification_bytes = 4096;
constexpr std::size_t name_bytes = 1024;
constexpr std::size_t metadata_bytes = 1024;
/// The most bytes in a message of the handshake.
constexpr std::size_t greeting_bytes = std::size_t{16} << 10;
constexpr std::size_t message_bytes = std::size_t{8} << 20;
/// This exceeds the longest valid list of pieces, and bounds the memory that waiting steps take.
constexpr std::size_t step_bytes = std::size_t{160} << 10;
/// The most payload in a message.
constexpr std::uint64_t inline_bytes = std::uint64_t{32} << 10;
/// The most bytes of a peer's questions, or of our answers, that may wait on one lane.
constexpr std::size_t backlog_bytes = std::size_t{64} << 20;
constexpr std::size_t regions_per_message = 2048;
constexpr std::size_t regions = std::size_t{1} << 20;
constexpr std::size_t open_regions_per_peer = std::size_t{1} << 21;
constexpr std::size_t peers = 4096;
constexpr std::size_t pending_handshakes = 512;
/// There can be a lane for each NIC.
constexpr unsigned lanes = 32;
/// The most that the option `lanes` can ask for, each with a thread.
constexpr unsigned chosen_lanes = 16;
/// Cross lanes have the numbers from `lanes` up to this.
constexpr unsigned lane_numbers = 64;
/// The most steps that a lane runs at once, and that its peer therefore has to serve.
constexpr std::size_t steps = 128;

}  // namespace yonder::wire::limit
